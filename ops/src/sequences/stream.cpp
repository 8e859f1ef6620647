// Streaming, by uniformly partitioned convolution.
//
// A sample's output is a direct sum over its own block so far, plus what the past blocks add to
// that block. The latter is made when a block completes: its spectrum joins a delay line, and the
// line is multiplied by the spectra of the filter's partitions.
#include "ops/src/sequences/long_conv.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/fft_irfft.h>
#include <ATen/ops/fft_rfft.h>
#include <halfwave/sequences.h>
#include <torch/library.h>

#include <algorithm>

#include "kernels/core/arithmetic.h"
#include "ops/src/sequences/filtering.h"
#include "ops/src/sequences/strict.h"

namespace halfwave {
namespace sequences {

Partitioning::Partitioning(int64_t taps) : size(16) {
  // A sample costs about `size` products in its own block, and 4 taps / size for the past ones.
  constexpr int64_t kLargestSize = 256;
  while (size < kLargestSize && size * size < 4 * taps) size *= 2;
  count = std::max<int64_t>(divide_up(taps - 1, size), 1);
}

namespace {

class Stream {
 public:
  explicit Stream(const Call& call) {
    const at::Tensor taps = call.kernel.flatten(0, -2).to(call.working_dtype());
    const auto [size, count] = Partitioning(taps.size(1));
    const int64_t items = call.input.size(0) * call.input.size(1) / taps.size(0);
    head_ = with_length(taps, size).clone();
    spectra_ = at::fft_rfft(partition_taps(taps, size, count).flip(1), 2 * size);
    pending_ = call.input.new_empty({call.input.size(0), call.input.size(1), 0});
    history_ = spectra_.new_zeros({taps.size(0), items, count - 1, size + 1});
    carry_ = taps.new_zeros({taps.size(0), items, size});
  }

  explicit Stream(at::TensorList state) {
    TORCH_CHECK(state.size() == 5, "state must be empty, or what the last step returned");
    std::tie(head_, spectra_, pending_, history_, carry_) =
        std::tie(state[0], state[1], state[2], state[3], state[4]);
  }

  [[nodiscard]] streaming::State state() const {
    return {head_, spectra_, pending_, history_, carry_};
  }

  void check_continues(const at::Tensor& chunk) const {
    if (chunk.dim() != 3) return;  // That is for Call::check to report.
    const auto check = [](const char* what, const auto& had, const auto& has) {
      TORCH_CHECK(had == has, "this stream began with ", what, " ", had, ", but the chunk has ",
                  has, ". Call reset() to begin a new one");
    };
    check("batch size", pending_.size(0), chunk.size(0));
    check("channel count", pending_.size(1), chunk.size(1));
    check("dtype", pending_.scalar_type(), chunk.scalar_type());
    check("device", pending_.device(), chunk.device());
  }

  void run(const Call& call, const at::Tensor& output) {
    for (int64_t start = 0; start < output.size(2);) {
      const int64_t count = next_chunk(output.size(2) - start);
      const at::Tensor samples = at::cat({pending_, call.input.narrow(2, start, count)}, 2);
      const at::Tensor lines = call.lines(samples).transpose(0, 1).to(head_.scalar_type());
      const at::Tensor results = count > size() ? whole_blocks(lines) : one_block(lines);
      const at::Tensor target = output.narrow(2, start, count);
      target.copy_(results.transpose(0, 1).reshape(target.sizes()));
      pending_ = samples.size(2) < size() ? samples : samples.slice(2, 0, 0).clone();
      start += count;
    }
  }

 private:
  [[nodiscard]] int64_t size() const { return head_.size(1); }

  // The rest of the present block, or as many whole blocks as a fixed workspace takes.
  [[nodiscard]] int64_t next_chunk(int64_t remaining) const {
    constexpr int64_t kProductsAtOnce = int64_t{1} << 23;
    if (pending_.size(2) > 0 || remaining < size()) {
      return std::min(remaining, size() - pending_.size(2));
    }
    const int64_t most = std::max<int64_t>(kProductsAtOnce / spectra_.numel() / carry_.size(1), 1);
    return std::min(remaining / size(), most) * size();
  }

  // Both take and give [filters, items, samples]. The first gives none for the pending samples.

  at::Tensor one_block(const at::Tensor& lines) {
    const int64_t first = pending_.size(2);
    const at::Tensor results =
        convolve_within_blocks(lines, head_, first).add_(carry_.slice(2, first, lines.size(2)));
    if (lines.size(2) == size()) complete(lines.unsqueeze(2));
    return results;
  }

  at::Tensor whole_blocks(const at::Tensor& lines) {
    const at::Tensor blocks = lines.contiguous().unflatten(2, {-1, size()});
    const at::Tensor first_carry = carry_;
    const at::Tensor carries = at::cat({first_carry.unsqueeze(2), complete(blocks)}, 2);
    return convolve_within_blocks(blocks.flatten(1, 2), head_)
        .view(blocks.sizes())
        .add_(carries)
        .flatten(2);
  }

  // Takes in blocks [filters, items, count, size], and gives the carries of all but the first.
  at::Tensor complete(const at::Tensor& blocks) {
    const at::Tensor line = at::cat({history_, at::fft_rfft(blocks, 2 * size())}, 2);
    const at::Tensor windows = line.unfold(2, spectra_.size(1), 1).transpose(3, 4);
    const at::Tensor sums = windows.mul(spectra_.unsqueeze(1).unsqueeze(1)).sum(3);
    const at::Tensor carries = at::fft_irfft(sums, 2 * size()).narrow(3, size() - 1, size());
    history_ = line.slice(2, blocks.size(2)).clone();
    carry_ = carries.select(2, -1).clone();
    return carries.slice(2, 0, -1);
  }

  at::Tensor head_;     // [filters, size]: the first taps.
  at::Tensor spectra_;  // [filters, partitions, frequencies], the last partition first.
  at::Tensor pending_;  // [batch, channels, under size]: the present block so far, as it came.
  at::Tensor history_;  // [filters, items, partitions - 1, frequencies], the oldest block first.
  at::Tensor carry_;    // [filters, items, size]: what the past adds to the present block.
};

}  // namespace
}  // namespace sequences

namespace streaming {

void check_kernel(const at::Tensor& kernel) { sequences::check_kernel(kernel); }

std::tuple<at::Tensor, State> step(const at::Tensor& chunk, const at::Tensor& kernel,
                                   at::TensorList state) {
  using sequences::Stream;
  TORCH_CHECK(!at::GradMode::is_enabled() || !chunk.requires_grad(),
              "a stream has no gradients, but the chunk requires them. Stream under no_grad, and "
              "train with long_conv");
  const at::NoGradGuard no_grad;
  const sequences::Call call = sequences::Call{chunk, kernel}.autocast();
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (!state.empty()) Stream(state).check_continues(call.input);
  call.check();
  const at::Tensor output = call.empty_result();
  if (output.numel() == 0) return {output, state.vec()};
  Stream stream = state.empty() ? Stream(call) : Stream(state);
  stream.run(call, output);
  return {output, stream.state()};
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def("check_stream_kernel(Tensor kernel) -> ()", TORCH_FN(check_kernel));
  library.def("stream_step(Tensor chunk, Tensor kernel, Tensor[] state) -> (Tensor, Tensor[])",
              TORCH_FN(step));
}

}  // namespace streaming
}  // namespace halfwave

// A stream is a causal sum whose results are asked for a few at a time. It keeps the samples that
// are still within reach, and what each level adds to the slot that has begun.
#include <ATen/ops/empty.h>
#include <ATen/ops/scalar_tensor.h>
#include <halfwave/sequences.h>
#include <torch/library.h>

#include <algorithm>

#include "ops/src/engines/common/results.h"
#include "ops/src/engines/run.h"
#include "ops/src/sequences/partitioned.h"

namespace halfwave {
namespace sequences {
namespace {

// The places in a state. After them come each level's sums and noise.
enum Member : std::uint8_t {
  kCounts,   // On the CPU: the samples that are held, and the slot that each level has sums for.
  kWritten,  // On the CPU: how many samples any step has put in this history.
  kTaps,     // [1 or batch, channels, taps]
  kHistory,  // [batch, channels, room]. It starts where a chunk of every level does.
  kLevels,
};

class Stream {
 public:
  Stream(const Call& call, at::TensorList state, bool kernels_failed)
      : call_(call), state_(state.vec()), job_(job_of(call, call.kernel.size(-1), kernels_failed)) {
    if (!state.empty())
      std::copy_n(state[kCounts].const_data_ptr<int64_t>(), counts_.size(), counts_.begin());
  }

  streaming::State run(const at::Tensor& output) {
    state_.empty() ? begin(output) : go_on(output);
    state_[kCounts] = at::empty(std::ssize(counts_), at::kLong);
    std::ranges::copy(counts_, state_[kCounts].data_ptr<int64_t>());
    return std::move(state_);
  }

 private:
  [[nodiscard]] int64_t taps() const { return call_.kernel.size(-1); }
  [[nodiscard]] int64_t size(int level) const { return int64_t{1} << plan_.log_sizes[level]; }
  [[nodiscard]] int64_t longest_chunk() const {
    return plan_.levels > 0 ? size(plan_.levels - 1) : 64;
  }
  [[nodiscard]] int64_t usual_room() const {
    return round_up(taps() + longest_chunk() + taps() / 2 + 256, 8);
  }
  int64_t& held() { return counts_[0]; }
  int64_t& written() { return *state_[kWritten].data_ptr<int64_t>(); }
  int64_t& slot(int level) { return counts_[1 + level]; }

  // A prompt has no past, so it is long_conv.
  void begin(const at::Tensor& output) {
    const Call own = call_.with_own_filters();
    const at::Tensor kernel = own.kernel.clone(at::MemoryFormat::Contiguous);
    partitioned_forward(own, output);
    state_ = {{}, {}, kernel.dim() == 2 ? kernel.unsqueeze(0) : kernel, call_.input};
    held() = output.size(2);
    make_room(0);
    for (int level = 0; level < plan_.levels; ++level) {
      state_.push_back(output.new_empty({output.size(0), output.size(1), 1, size(level)},
                                        call_.working_dtype()));
      state_.push_back(
          output.new_empty({output.size(0), output.size(1), 1}, call_.working_dtype()));
    }
  }

  void go_on(const at::Tensor& output) {
    const int64_t count = output.size(2);
    // Another step may have gone on from this state already.
    if (held() + count > state_[kHistory].size(2) || written() != held()) make_room(count);
    const int64_t first = std::exchange(held(), held() + count);
    written() = held();
    // A token's own kernel stores it, since a launch is most of its time.
    const bool is_token = count == 1 && plan_.on_gpu;
    if (!is_token) copy_lines(state_[kHistory].narrow(2, first, count), call_.input);
    const causal::Call sum{.source = {state_[kHistory]},
                           .result = {output},
                           .taps = state_[kTaps],
                           .first = first,
                           .latest = is_token ? call_.input : at::Tensor(),
                           .padding = causal::Padding::kSkipped};
    if (count >= longest_chunk()) {
      causal::run(job_, plan_, sum);
    } else {
      std::vector<causal::LevelSums> levels;
      for (int level = 0; level < plan_.levels && held() > size(level); ++level)
        levels.push_back(level_sums(level, sum));
      causal::run_head(job_, plan_, sum, levels);
    }
    if (state_[kHistory].size(2) > usual_room()) make_room(0);
  }

  causal::LevelSums level_sums(int level, const causal::Call& sum) {
    at::Tensor& sums = state_[kLevels + 2 * level];
    at::Tensor& noise = state_[kLevels + 2 * level + 1];
    const int64_t last = (held() - 1) / size(level);
    if (slot(level) == last) return {sums, noise, last};
    causal::LevelSums made = causal::run_level(job_, plan_, level, sum);
    const auto of_last = [](const at::Tensor& all) {
      return all.size(2) == 1 ? all : all.slice(2, -1).clone(at::MemoryFormat::Contiguous);
    };
    sums = of_last(made.sums);
    noise = of_last(made.noise);
    slot(level) = last;
    return made;
  }

  // Drops what is out of reach.
  void make_room(int64_t count) {
    const int64_t dropped =
        std::max<int64_t>(held() - taps(), 0) / longest_chunk() * longest_chunk();
    held() -= dropped;
    const at::Tensor kept = state_[kHistory].narrow(2, dropped, held());
    const int64_t room = std::max(usual_room(), round_up(held() + count, 8));
    state_[kHistory] = kept.new_empty({kept.size(0), kept.size(1), room});
    state_[kWritten] = at::empty({}, at::kLong);
    written() = held();
    copy_lines(state_[kHistory].narrow(2, 0, held()), kept);
    for (int level = 0; level < plan_.levels; ++level) slot(level) -= dropped / size(level);
  }

  const Call& call_;
  streaming::State state_;
  Job job_;
  causal::Plan plan_ = causal::plan_stream(job_, kind_of(call_));
  std::array<int64_t, 1 + causal::Sum::kMostLevels> counts_{};
};

void check_state(at::TensorList state) {
  TORCH_CHECK(state.size() >= kLevels && state[kCounts].is_cpu() &&
                  state[kCounts].scalar_type() == at::kLong &&
                  state[kCounts].numel() == 1 + causal::Sum::kMostLevels,
              "state must be empty, or what the last step returned");
}

void check_continues(const at::Tensor& history, const at::Tensor& chunk) {
  if (chunk.dim() != 3) return;  // That is for Call::check to report.
  const auto check = [](const char* what, const auto& had, const auto& has) {
    TORCH_CHECK(had == has, "this stream began with ", what, " ", had, ", but the chunk has ", has,
                ". Call reset() to begin a new one");
  };
  check("batch size", history.size(0), chunk.size(0));
  check("channel count", history.size(1), chunk.size(1));
  check("dtype", history.scalar_type(), chunk.scalar_type());
  check("device", history.device(), chunk.device());
}

}  // namespace
}  // namespace sequences

namespace streaming {

void check_kernel(const at::Tensor& kernel) { sequences::check_kernel(kernel); }

std::tuple<at::Tensor, State> step(const at::Tensor& chunk, const at::Tensor& kernel,
                                   at::TensorList state) {
  TORCH_CHECK(!at::GradMode::is_enabled() || !chunk.requires_grad(),
              "a stream has no gradients, but the chunk requires them. Stream under no_grad, and "
              "train with long_conv");
  const at::NoGradGuard no_grad;
  if (!state.empty()) sequences::check_state(state);
  const sequences::Call call =
      sequences::Call{chunk, state.empty() ? kernel : state[sequences::kTaps]}.autocast();
  if (!state.empty()) sequences::check_continues(state[sequences::kHistory], call.input);
  call.check();
  const EngineScope scope(chunk.device());
  const at::Tensor output = call.empty_result();
  // A fake tensor names another device, but its storage is a meta one.
  if (output.storage().device().is_meta() || output.numel() == 0) return {output, state.vec()};
  return {output, with_fallback(call, [&](bool kernels_failed) {
            return sequences::Stream(call, state, kernels_failed).run(output);
          })};
}

State select(at::TensorList state, const at::Tensor& indices) {
  TORCH_CHECK(!state.empty(), "a stream has no items to select before its first chunk");
  sequences::check_state(state);
  TORCH_CHECK(indices.numel() > 0, "indices must be one or more integers, but are empty");
  TORCH_CHECK(indices.dim() == 1 &&
                  (indices.scalar_type() == at::kLong || indices.scalar_type() == at::kInt),
              "indices must be a list of one or more integers, but are ", indices.scalar_type(),
              " of sizes ", indices.sizes());
  const at::Tensor& history = state[sequences::kHistory];
  // On a GPU they are checked by torch's own kernel, with no wait.
  TORCH_CHECK_INDEX(!indices.is_cpu() || (indices.min().item<int64_t>() >= 0 &&
                                          indices.max().item<int64_t>() < history.size(0)),
                    "indices must be from 0 to ", history.size(0) - 1);
  State selected = state.vec();
  selected[sequences::kWritten] =
      at::scalar_tensor(*state[sequences::kCounts].const_data_ptr<int64_t>(), at::kLong);
  for (size_t i = state[sequences::kTaps].size(0) > 1 ? sequences::kTaps : sequences::kHistory;
       i < state.size(); ++i)
    selected[i] = state[i].index_select(0, indices.to(state[i].device()));
  return selected;
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def("check_stream_kernel(Tensor kernel) -> ()", TORCH_FN(check_kernel));
  library.def("stream_step(Tensor chunk, Tensor kernel, Tensor[] state) -> (Tensor, Tensor[])",
              TORCH_FN(step));
  library.def("stream_select(Tensor[] state, Tensor indices) -> Tensor[]", TORCH_FN(select));
}

}  // namespace streaming
}  // namespace halfwave

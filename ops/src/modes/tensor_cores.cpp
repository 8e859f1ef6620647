// Launches the kernels of kernels/modes.
#include <ATen/ops/from_blob.h>

#include <utility>

#include "kernels/passes/transform.h"
#include "ops/src/engines/common/lasting.h"
#include "ops/src/formats.h"
#include "ops/src/modes/transform.h"

namespace halfwave::modes {
namespace {

// `make_modes` takes the number of parts.
template <class MakeModes>
at::Tensor launch(const Transform& transform, bool inverse, const at::Tensor& planes,
                  const at::Tensor& bias, MakeModes make_modes) {
  const Truncation truncation = transform.planes();
  const auto address = reinterpret_cast<uintptr_t>(planes.const_data_ptr());
  const Task task{truncation, scalar_of(format_of(planes)), operand_of(transform.operands), inverse,
                  truncation.length % kRun == 0 && address % (kRun * planes.element_size()) == 0};
  Launch own(task, planes.size(0), gpu::describe(planes.device()));
  static auto& cache = *new TableCache<Task>();
  const at::Tensor tables = cache.get(task, planes.device(), [&] {
    std::vector<Word> words = own.tables();
    return std::vector{at::from_blob(words.data(), std::ssize(words), at::kInt).clone()};
  })[0];
  ModesArguments& arguments = own.arguments;
  at::Tensor modes = make_modes(arguments.parts.value);
  arguments.samples = const_cast<void*>(planes.const_data_ptr());
  arguments.modes = const_cast<float*>(modes.const_data_ptr<float>());
  arguments.tables = static_cast<const Word*>(tables.const_data_ptr());
  if (bias.defined()) {
    arguments.bias = bias.const_data_ptr<float>();
    arguments.channels = Divisor(static_cast<int>(bias.numel()));
  }
  if (transform.weighted) {
    arguments.gain = 1 / static_cast<float>(arguments.plane_size);
    arguments.doubled = 2;
  }
  gpu::launch(own.call(), &arguments, planes.device());
  return modes;
}

// The kernel reads whole pieces of 16 bytes, so the last of them must not end outside the memory.
at::Tensor in_whole_pieces(const at::Tensor& planes) {
  constexpr int64_t kPiece = 16;
  const int64_t end = (planes.storage_offset() + planes.numel()) * planes.element_size();
  if (planes.is_contiguous() &&
      std::cmp_less_equal(round_up(end, kPiece), planes.storage().nbytes()))
    return planes;
  const at::Tensor room = planes.new_empty(round_up(planes.numel(), kPiece));
  return room.narrow(0, 0, planes.numel()).view(planes.sizes()).copy_(planes);
}

}  // namespace

at::Tensor analyse_on_tensor_cores(const Transform& transform, const at::Tensor& planes) {
  const Truncation own = transform.planes();
  const at::Tensor parts = launch(transform, false, in_whole_pieces(planes), {}, [&](int count) {
    return planes.new_empty({count, planes.size(0), own.down_modes, own.across_modes, 2},
                            at::kFloat);
  });
  return parts.size(0) == 1 ? parts[0] : parts.sum(0);
}

void synthesise_on_tensor_cores(const Transform& transform, const at::Tensor& modes,
                                const at::Tensor& bias, const at::Tensor& planes) {
  launch(transform, true, planes, bias, [&](int /*parts*/) { return modes; });
}

void mix_by_kernel(const at::Tensor& first, const at::Tensor& second, bool conjugates_first,
                   bool conjugates_second, const at::Tensor& result) {
  const auto count = [&](int64_t dim) { return static_cast<int>(result.size(dim)); };
  const auto factor = [](const at::Tensor& own) {
    const auto stride = [&](int64_t dim) { return own.size(dim) > 1 ? own.stride(dim) / 2 : 0; };
    return MixFactor{
        own.const_data_ptr<float>(),  stride(0), stride(1), stride(2), static_cast<int>(stride(3)),
        static_cast<int>(own.size(0))};
  };
  const MixArguments arguments{
      factor(first), factor(second.transpose(0, 2)),  result.data_ptr<float>(),
      count(1),      static_cast<int>(first.size(2)), count(3)};
  const Launcher launch = gpu::launcher(first.device());
  if (count(2) > 1 || second.size(3) < count(3))
    return launch_mix(arguments, conjugates_first, conjugates_second, launch);
  // With one channel in a group there is nothing for a tile to share.
  const auto array = [](const MixFactor& own) {
    return passes::PlaneArray{const_cast<float*>(own.data), 8 * own.own, 8 * own.group,
                              8 * own.term};
  };
  passes::multiply_spectra({.conjugates = {conjugates_first, conjugates_second}},
                           {.factors = {array(arguments.first), array(arguments.second)},
                            .result = array(factor(result)),
                            .count = {count(0), count(1), 1},
                            .terms = arguments.terms,
                            .frequencies = count(3)},
                           count(3), gpu::describe(first.device()), launch);
}

}  // namespace halfwave::modes

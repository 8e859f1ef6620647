// Direct sums of a Reference's tensors, as the operator would launch them.
#pragma once

#include "kernels/repair/launch.h"
#include "kernels/toeplitz/plan.h"
#include "tests/kernels/problems.h"
#include "tests/kernels/reference.h"

namespace halfwave {

// One result of a problem. It starts as NaNs.
class DirectResult {
 public:
  DirectResult(const Problem& problem, Role made, const Device& device)
      : job_{problem, {}, device, Engine::kToeplitz, problem.dtype}, made_(made) {}

  [[nodiscard]] const std::vector<double>& exact() const {
    return made_ == Role::kOutput  ? reference_.y
           : made_ == Role::kInput ? reference_.dx
                                   : reference_.dw;
  }

  // The gradient of the filters is made in one slice, since another kernel adds those of several.
  // With no tiles given, they are the planner's. Returns the error of the bias's gradient, if any.
  double sum_all(const Launcher& launch, std::optional<ToeplitzTiles> tiles = {}) {
    const bool makes_bias = made_ == Role::kTaps && job_.problem.dtype != kFp32;
    HostTensor grad_bias(job_.problem.dtype, {1, job_.problem.groups, 1, 1, 1});
    toeplitz::Launch own(task(), made_,
                         tiles.value_or(toeplitz::plan(job_).plan.value().tiles[made_]),
                         job_.device, makes_bias ? grad_bias.view().data : nullptr);
    // Otherwise each block of so small a problem would have one batch.
    own.arguments.slices =
        Divisor(made_ == Role::kTaps ? 1 : lesser(own.arguments.slices.value, 2));
    launch(own.call(), &own.arguments);
    return makes_bias ? grad_bias.relative_error(reference_.db) : 0;
  }

  // As if a transform had made it, with a noise that is far over 1 and far under 1000.
  void check_and_repair(const Launcher& launch) {
    SumTask own = task();
    Check check = check_of(own, made_, {.margins = {10, 10}}, /*may_mask=*/false);
    const CheckMemory layout(check.sum, made_, /*gpu=*/true);
    std::vector<std::byte> memory(layout.total, std::byte{0xff});
    layout.give(check, memory.data());
    std::array<float, 3> levels{made_ == Role::kTaps ? 0.F : 1, 0, 1};
    check.levels.data = levels.data();
    check.terms = 1;
    (made_ == Role::kTaps ? on_gpu::check_filters : on_gpu::check_blocks)(check, own.format,
                                                                          launch);

    own.sum = check.sum;
    std::optional<toeplitz::Launch> banded = toeplitz::repair_launch(job_, made_, own);
    if (!banded) return on_gpu::sum_flagged(own, job_.device, launch);
    std::vector<float> parts(banded->gradient_parts());
    if (!parts.empty()) banded->arguments.parts = parts.data();
    launch(banded->call(), &banded->arguments);
  }

 private:
  SumTask task() {
    SumOperands operands{
        .values = {reference_.dy.view(), reference_.x.view(), reference_.w.view()}};
    operands.values[made_] = values.view();
    // A Reference has all its filters in one item.
    TensorView& taps = operands.values.taps;
    taps.item_stride = taps.channel_stride * job_.problem.group_inputs;
    if (made_ == Role::kOutput) operands.bias = reference_.bias.view().data;
    return direct_sum(job_.problem, made_, operands);
  }

  Job job_;
  Role made_;
  Reference reference_{job_.problem, {}, 1};

 public:
  Sizes sizes = reference_.sizes(made_);
  HostTensor values{job_.problem.dtype, sizes, job_.problem.channels_last&& made_ != Role::kTaps};
};

// Little over one rounding of the result.
inline double direct_error_limit(Format dtype) {
  return dtype == kFp32 ? 4e-7 : dtype == kFp16 ? 3.5e-4 : 2.8e-3;
}

}  // namespace halfwave

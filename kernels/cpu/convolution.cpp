#include "kernels/cpu/convolution.h"

#include <algorithm>

#include "kernels/cpu/reductions.h"

namespace halfwave::cpu {
namespace {

// Runs the kernel on unscaled operands. If it finds any of extreme size, it runs again with scales.
class Runner {
 public:
  Runner(const Context& context, const CpuPass& plan)
      : context_(context),
        plan_(plan),
        threads_{context.plan.workers(problem_, plan, context.threads.count), context.threads.run} {
  }

  [[nodiscard]] const Reductions& reductions() const { return reductions_; }
  [[nodiscard]] const PassNorms& norms() const { return norms_; }

  // The memory after the kernel's own.
  [[nodiscard]] std::byte* spare_memory() const {
    return context_.workspace + memory_.shared_bytes + threads_.count * memory_.worker_bytes;
  }

  // `result` and `grad_taps` are each optional.
  struct Tensors {
    TensorView source;
    TensorView taps;
    TensorView result;
    const float* bias = nullptr;
    TensorView input{};
    TensorView grad_taps{};
    KeptSpectra kept{};
    int64_t first_item = 0;  // Among the problem's.
  };

  void run(const Tensors& tensors) const {
    if (!run_scaled(tensors, {}, {})) return;
    const std::vector<float> source = reductions_.peaks(tensors.source, plan_.sources(problem_));
    Scales filtering;
    Scales correlating;
    if (tensors.result) filtering = filtering_scales(source, filter_peaks(tensors.taps));
    if (tensors.grad_taps) {
      const std::vector<float> input = reductions_.peaks(tensors.input, problem_.group_inputs);
      correlating = correlating_scales(input, source, problem_.groups);
    }
    Tensors one = tensors;
    one.grad_taps = {};
    one.kept = {};
    if (filtering.change_anything()) run_scaled(one, filtering, {});
    one = tensors;
    one.result = {};
    if (correlating.change_anything()) run_scaled(one, {}, correlating);
  }

 private:
  [[nodiscard]] std::vector<float> filter_peaks(const TensorView& taps) const {
    const std::vector<float> outputs = reductions_.peaks(taps, taps.channels);
    std::vector<float> groups(problem_.groups);
    for (size_t i = 0; i < outputs.size(); ++i) {
      float& peak = groups[i / problem_.group_outputs];
      peak = std::max(peak, outputs[i]);
    }
    return groups;
  }

  // At most one of the two has scales. Returns whether some operand may be of extreme size.
  bool run_scaled(const Tensors& tensors, const Scales& filtering,
                  const Scales& correlating) const {
    const auto exponents = [](const std::vector<int>& list) {
      return list.empty() ? nullptr : list.data();
    };
    Problem problem = problem_;
    problem.batch = tensors.source.items;
    const Role from = plan_.backward ? Role::kOutput : Role::kInput;
    const Role to = plan_.backward ? Role::kInput : Role::kOutput;
    Pass pass{.problem = problem,
              .plan = plan_,
              .map = map_,
              .source = {tensors.source, from, false,
                         exponents(tensors.result ? filtering.first : correlating.second)},
              .taps = {tensors.taps, Role::kTaps, false, exponents(filtering.second)},
              .result = {tensors.result, to, true, exponents(filtering.result), tensors.bias},
              .input = {tensors.input, Role::kInput, false, exponents(correlating.first)},
              .grad_taps = {tensors.grad_taps, Role::kTaps, true, exponents(correlating.result)},
              .kept = tensors.kept,
              .threads = threads_,
              .shared = context_.workspace,
              .own = context_.workspace + memory_.shared_bytes,
              .own_bytes = memory_.worker_bytes};
    // The scales for the filters' gradient may flush an item, which its own result has not.
    if (correlating.second.empty() || context_.levels == nullptr)
      pass.source.norms = norms_.source.from_item(tensors.first_item);
    pass.result.norms = norms_.result.from_item(tensors.first_item);
    pass.input.norms = norms_.input.from_item(tensors.first_item);
    const TensorView& sums = tensors.grad_taps;
    const bool in_parts = sums && plan_.parts() > 1;
    if (in_parts) {
      pass.grad_taps = {
          contiguous_floats(pass.shared, plan_.parts() * sums.items, sums.channels, sums.sizes),
          Role::kTaps, true};
    }
    const bool saw_extremes = (plan_.use == LaneUse::kChannels ? set_.staged : set_.fused)(pass);
    if (in_parts) reductions_.sum_parts(pass.grad_taps, correlating.result, sums);
    return saw_extremes;
  }

  const Context& context_;
  const Problem& problem_ = context_.problem;
  const CpuPass& plan_;
  Threads threads_;
  const InstructionSet& set_ = instruction_set(plan_.lanes);
  Reductions reductions_{set_, context_.threads};
  CpuMemory memory_ = cpu_memory(problem_, plan_);
  TileMap map_{problem_, plan_};
  PassNorms norms_{problem_, plan_, context_.levels, context_.taps_levels};
};

void make_padded_gradient(const Context& context, const Runner& runner, const Backward& tensors) {
  const Problem& problem = context.problem;
  PerAxis sizes = tensors.grad_input.sizes;
  for (int i = 0; i < problem.rank; ++i) {
    const Axis& axis = problem.axes()[i];
    if (axis.repeats_samples()) sizes[kMaxRank - problem.rank + i] = axis.padded();
  }
  for (int64_t first = 0; first < problem.batch; first += context.plan.padded_items) {
    const int64_t count = std::min(context.plan.padded_items, problem.batch - first);
    const TensorView padded =
        contiguous_floats(runner.spare_memory(), count, tensors.grad_input.channels, sizes);
    if (skips_inputs(problem, context.plan)) {
      std::fill_n(padded.data, 4 * count * padded.item_stride, std::byte{});
    }
    runner.run({.source = tensors.grad_output.some_items(first, count),
                .taps = tensors.weight,
                .result = padded,
                .first_item = first});
    runner.reductions().fold(problem, padded, tensors.grad_input.some_items(first, count));
  }
}

}  // namespace

bool skips_inputs(const Problem& problem, const Plan& plan) {
  const auto axes = std::span(plan.backward.tiling.axes).first(problem.rank);
  return std::ranges::any_of(
      axes, [](const AxisTiles& tiles) { return tiles.input.phases < tiles.input.pitch; });
}

void convolve(const Context& context, const Forward& tensors) {
  const Runner runner(context, context.plan.forward);
  const TensorView& given = tensors.bias;
  std::vector<float> bias(given ? given.channels + kMostLanes : 0);
  if (given) {
    runner.reductions().set.read(given.element, given.data, given.channel_stride, given.channels,
                                 bias.data());
  }
  runner.run({.source = tensors.input,
              .taps = tensors.weight,
              .result = tensors.output,
              .bias = given ? bias.data() : nullptr,
              .kept = tensors.kept});
  runner.norms().write_levels();
}

void convolve_backward(const Context& context, const Backward& tensors) {
  const Runner runner(context, context.plan.backward);
  const bool folds = tensors.grad_input && context.plan.padded_items > 0;
  if (folds) make_padded_gradient(context, runner, tensors);
  const TensorView result = folds ? TensorView() : tensors.grad_input;
  if (result || tensors.grad_weight) {
    runner.run(
        {tensors.grad_output, tensors.weight, result, nullptr, tensors.input, tensors.grad_weight});
  }
  runner.norms().write_levels();
  if (tensors.grad_bias) runner.reductions().sum_channels(tensors.grad_output, tensors.grad_bias);
}

}  // namespace halfwave::cpu

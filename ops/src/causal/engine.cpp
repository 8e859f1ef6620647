// Turns a convolution into sums of lines with no stride and no dilation, one channel to one.
#include "ops/src/causal/engine.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/pad.h>

#include "ops/src/causal/sum.h"
#include "ops/src/engines/common/placement.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"

namespace halfwave::causal {
namespace {

class Layer {
 public:
  // It makes the output, or backward the input's gradient.
  Layer(const Job& job, const Plan& plan, const at::Tensor& weight, Role made, bool repairs = true)
      : job_(job),
        plan_(plan),
        backward_(made == Role::kInput),
        repairs_(repairs),
        filters_(weight.unflatten(0, {job.problem.groups, -1})) {
    if (backward_) filters_ = filters_.transpose(1, 2);
    if (!given_.repeats_samples()) return;
    axis_.size = given_.padded();
    axis_.before = axis_.after = 0;
  }

  [[nodiscard]] at::Tensor make(const at::Tensor& given, const at::Tensor& bias) const {
    const at::Tensor source = as_source(given);
    // What is yet to be added up is not rounded. Channels may cancel, so they are widened too.
    const bool adds = filters_.size(2) > 1 || (backward_ && given_.repeats_samples());
    const at::ScalarType dtype =
        adds ? c10::promoteTypes(given.scalar_type(), at::kFloat) : given.scalar_type();
    at::Tensor total;
    for (int64_t i = 0; i < filters_.size(2); ++i) {
      const bool alone = filters_.size(2) == 1;
      at::Tensor lines = alone ? source : source.slice(1, i, {}, filters_.size(2)).to(dtype);
      if (filters_.size(1) > 1) lines = lines.repeat_interleave(filters_.size(1), 1);
      const at::Tensor part =
          sum_lines(lines, filters_.select(2, i).flatten(0, 1).to(lines.scalar_type()).unsqueeze(0),
                    alone ? bias : at::Tensor(), dtype);
      total = i == 0 ? part : total.add_(part);
    }
    if (adds && bias.defined()) total.add_(bias.unsqueeze(1));
    if (backward_ && given_.repeats_samples()) total = fold(total, 2, given_);
    if (!backward_ && axis_.stride > 1) total = total.slice(2, 0, {}, axis_.stride).clone();
    return total.to(given.scalar_type());
  }

  [[nodiscard]] at::Tensor error(const at::Tensor& given) const {
    const at::Tensor source = as_source(given).unflatten(1, {filters_.size(0), 1, -1});
    const int64_t taps = filters_.size(3);
    const int64_t addends = filters_.size(2) + given_.most_repeats() - 1;
    return sum_error(plan_, source, filters_.flip(3),
                     plan_.repairs ? taps : plan_.head(static_cast<int>(taps)), addends)
        .sum(3)
        .flatten(1)
        .mul(backward_ ? ifft_gain(job_.problem, Role::kInput) : 1);
  }

 private:
  [[nodiscard]] int64_t unstrided_outputs() const { return axis_.padded() - axis_.span() + 1; }

  [[nodiscard]] at::Tensor as_source(const at::Tensor& given) const {
    if (!backward_ && given_.repeats_samples())
      return at::pad(given, {given_.before, given_.after},
                     given_.mode == PaddingMode::kReflect ? "reflect" : "replicate");
    if (!backward_ || axis_.stride == 1) return given;
    at::Tensor spread = given.new_zeros({given.size(0), given.size(1), unstrided_outputs()});
    spread.slice(2, 0, {}, axis_.stride).copy_(given);
    return spread;
  }

  // A dilation's phases are items.
  [[nodiscard]] at::Tensor sum_lines(at::Tensor lines, const at::Tensor& taps,
                                     const at::Tensor& bias, at::ScalarType dtype) const {
    const int64_t phases = axis_.taps > 1 ? axis_.dilation : 1;
    const int64_t results = backward_ ? axis_.size : unstrided_outputs();
    if (phases > 1) {
      lines = at::constant_pad_nd(lines, {0, round_up(lines.size(2), phases) - lines.size(2)})
                  .unflatten(2, {-1, phases})
                  .movedim(3, 1)
                  .flatten(0, 1);
    }
    const at::Tensor result =
        lines.new_empty({lines.size(0), lines.size(1), divide_up(results, phases)}, dtype);
    run(job_, plan_,
        {.source = {lines},
         .result = {result},
         .taps = taps,
         .reversed_taps = true,
         .backward = backward_,
         .first = (backward_ ? axis_.after : axis_.span() - 1 - axis_.before) / phases,
         .bias = bias,
         .padding = !backward_                       ? Padding::kMultiplied
                    : phases > 1 || axis_.stride > 1 ? Padding::kAllZerosSkipped
                                                     : Padding::kSkipped,
         .repairs = repairs_});
    return phases == 1 ? result
                       : result.unflatten(0, {-1, phases})
                             .movedim(1, 3)
                             .flatten(2)
                             .narrow(2, 0, results)
                             .clone();
  }

  const Job& job_;
  const Plan& plan_;
  bool backward_;
  bool repairs_;
  at::Tensor filters_;  // [groups, made, summed, taps]
  const Axis& given_ = job_.problem.axes()[0];
  Axis axis_ = given_;  // With any padding that repeats samples as a part of the input.
};

}  // namespace

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& /*noises*/) {
  return Layer(job, plan, tensors.weight, Role::kOutput).make(tensors.input, tensors.bias);
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& /*noises*/) {
  GradientList gradients = start_gradients(tensors, mask);
  if (mask[0])
    gradients[0] =
        Layer(job, plan, tensors.weight, Role::kInput).make(tensors.grad_output, tensors.addend);
  return gradients;
}

ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question) {
  // Beside the direct sums' errors, those of the wider transforms vanish.
  if (question.kind != ErrorKind::kBound) {
    Problem summed = job.problem;
    int64_t& taps = summed.all_axes[0].taps;
    taps = lesser(plan.head(static_cast<int>(taps)), plan.terms_at_once);
    return direct_sum_error(summed, question);
  }
  const auto& [input, weight, bias] = question.tensors;
  ErrorNorms norms{Layer(job, plan, weight, Role::kOutput).error(input), {}, {}};
  if (question.grad_output.defined())
    norms.grad_input = Layer(job, plan, weight, Role::kInput).error(question.grad_output);
  return norms;
}

at::Tensor repaired_samples(const Job& job, const Plan& plan, Role made, const at::Tensor& source,
                            const at::Tensor& weight, const at::Tensor& bias) {
  return Layer(job, plan, weight, made, /*repairs=*/false).make(source, bias).isnan();
}

}  // namespace halfwave::causal

#include "ops/src/conv/convolution.h"

#include <torch/library.h>
#include <unistd.h>

#include "ops/src/engines/run.h"
#include "ops/src/gpu.h"
#include "ops/src/operators.h"
#include "ops/src/rehearsal.h"

namespace halfwave {
namespace {

// An engine's smallest chunk may exceed the workspace limit, but not the whole memory.
const Plan& checked_plan(const Selection& selection, Role made, at::Device device) {
  const Plan& plan = selection.plan(made);
  if (plan.workspace <= Request().workspace_limit) return plan;
  const int64_t memory = gpu::serves(device) ? gpu::memory_bytes(device)
                                             : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  TORCH_CHECK(plan.workspace <= memory, "the ", engine_name(plan.job.engine),
              " engine needs a workspace of ", plan.workspace,
              " bytes for this convolution, but there are only ", memory,
              " in all: use algorithm='auto', or smaller tensors");
  return plan;
}

// An engine that has both gradients to make shares work between them.
GradientList make_gradients(const Selection& selection, const BackwardTensors& tensors,
                            GradientMask mask, Checking checking) {
  const auto plan_for = [&](Role made) -> const Plan& {
    return checked_plan(selection, made, tensors.input.device());
  };
  const Plan& plan = plan_for(mask[1] ? Role::kTaps : mask[0] ? Role::kInput : Role::kOutput);
  const Plan& for_input = mask[0] ? plan_for(Role::kInput) : plan;
  if (&for_input == &plan) return run_backward(plan, tensors, mask, checking);
  GradientList gradients = run_backward(plan, tensors, {false, true, mask[2]});
  gradients[0] = run_backward(for_input, tensors, {true, false, false}, checking)[0];
  return gradients;
}

template <class Run>
auto with_fallback(const Selection& selection, Run run) {
  try {
    return with_all_kernels([&] { return run(selection); });
  } catch (const KernelError& error) {
    return run(selection.fall_back(error));
  }
}

at::Tensor infer_output(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
                        const OptionalTensor& bias) {
  check_settings(settings.precision, settings.algorithm);
  return output_shape(settings, input, weight, bias).empty_like(input);
}

Gradients infer_gradients(const Settings& settings, const at::Tensor& grad_output,
                          const at::Tensor& input, const at::Tensor& weight,
                          const OptionalTensor& /*addend*/, GradientMask mask) {
  const std::array<ResultShape, 3> shapes = gradient_shapes(settings, grad_output, input, weight);
  const auto result = [&](int i) { return mask[i] ? shapes[i].empty_like(input) : at::Tensor(); };
  return {result(0), result(1), result(2)};
}

}  // namespace

Convolution::Convolution(const Settings& settings, const ForwardTensors& tensors)
    : output(output_shape(settings, tensors.input, tensors.weight, tensors.bias)),
      selection(settings, tensors.input, tensors.weight, output.layout) {}

at::Tensor Convolution::run(const ForwardTensors& tensors, Checking checking) const {
  const at::Device device = tensors.input.device();
  const EngineScope scope(device);
  if (selection.problem().empty()) return output.empty_like(tensors.input);
  return output.conform(with_fallback(selection, [&](const Selection& engines) {
    return run_forward(checked_plan(engines, Role::kOutput, device), tensors, checking);
  }));
}

Plan plan_of(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
             Role made) {
  return Selection(settings, input, weight, output_layout(input, weight)).plan(made);
}

at::Tensor run_convolution(const Settings& settings, const at::Tensor& input,
                           const at::Tensor& weight, const OptionalTensor& bias) {
  const ForwardTensors tensors{input, weight, bias.value_or(at::Tensor())};
  return Convolution(settings, tensors).run(tensors);
}

Gradients run_convolution_backward(const Settings& settings, const at::Tensor& grad_output,
                                   const at::Tensor& input, const at::Tensor& weight,
                                   const OptionalTensor& addend, GradientMask mask) {
  if (addend) check_bias(*addend, input.size(1), input);
  return convolution_gradients(
      settings, {grad_output, input, weight, addend.value_or(at::Tensor())}, mask, {});
}

Gradients convolution_gradients(const Settings& settings, const BackwardTensors& tensors,
                                GradientMask mask, Checking checking) {
  const at::Tensor& input = tensors.input;
  const at::Tensor& weight = tensors.weight;
  const EngineScope scope(input.device());
  const std::array<ResultShape, 3> shapes =
      gradient_shapes(settings, tensors.grad_output, input, weight);
  const Selection selection(settings, input, weight, shapes[0].layout);
  const bool empty = selection.problem().empty();
  GradientList gradients;
  if (!empty && mask != GradientMask{}) {
    gradients = with_fallback(selection, [&](const Selection& engines) {
      return make_gradients(engines, tensors, mask, checking);
    });
  }
  const auto result = [&](int i) {
    if (!mask[i]) return at::Tensor();
    return empty ? shapes[i].empty_like(input).zero_() : shapes[i].conform(gradients[i]);
  };
  return {result(0), result(1), result(2)};
}

TORCH_LIBRARY_IMPL(halfwave, CompositeExplicitAutograd, library) {
  library.impl("convolution", TORCH_FN(Flat<run_convolution>::call));
  library.impl("convolution_backward",
               TORCH_FN(OptionalResults<Flat<run_convolution_backward>::call>::call));
}

TORCH_LIBRARY_IMPL(halfwave, Meta, library) {
  using Forward = OnMeta<infer_output, run_convolution>;
  using Backward = OnMeta<infer_gradients, run_convolution_backward>;
  library.impl("convolution", TORCH_FN(Flat<Forward::call>::call));
  library.impl("convolution_backward", TORCH_FN(OptionalResults<Flat<Backward::call>::call>::call));
}

}  // namespace halfwave

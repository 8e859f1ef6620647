#include "ops/src/conv/convolution.h"

#include <torch/library.h>
#include <unistd.h>

#include "ops/src/conv/geometry.h"
#include "ops/src/conv/selection.h"
#include "ops/src/engines/run.h"
#include "ops/src/gpu.h"
#include "ops/src/gradient_operator.h"

namespace halfwave {
namespace {

// An engine's smallest chunk may exceed the workspace limit, but not the whole memory.
const Job& checked_job(const Selection& selection, Role made, at::Device device) {
  const Job& job = selection.job(made);
  if (job.plan.workspace <= Request().workspace_limit) return job;
  const int64_t memory = gpu::serves(device) ? gpu::memory_bytes(device)
                                             : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  TORCH_CHECK(job.plan.workspace <= memory, "the ", engine_name(job.plan.engine),
              " engine needs a workspace of ", job.plan.workspace,
              " bytes for this convolution, but there are only ", memory,
              " in all: use algorithm='auto', or smaller tensors");
  return job;
}

// An engine that has both gradients to make shares work between them.
GradientList make_gradients(const Selection& selection, const BackwardTensors& tensors,
                            GradientMask mask) {
  const auto job_for = [&](Role made) -> const Job& {
    return checked_job(selection, made, tensors.input.device());
  };
  const Job& job = job_for(mask[1] ? Role::kTaps : mask[0] ? Role::kInput : Role::kOutput);
  const Job& for_input = mask[0] ? job_for(Role::kInput) : job;
  if (&for_input == &job) return passes_of(job).backward(job, tensors, mask);
  GradientList gradients = passes_of(job).backward(job, tensors, {false, true, mask[2]});
  gradients[0] = passes_of(for_input).backward(for_input, tensors, {true, false, false})[0];
  return gradients;
}

}  // namespace

Job plan_job(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
             Role made) {
  return Selection(settings, input, weight, output_layout(input, weight)).job(made);
}

at::Tensor run_convolution(const Settings& settings, const at::Tensor& input,
                           const at::Tensor& weight, const OptionalTensor& bias) {
  const EngineScope scope(input.device());
  const ResultShape output = output_shape(settings, input, weight, bias);
  const Selection selection(settings, input, weight, output.layout);
  if (selection.problem().empty()) return output.empty_like(input);
  const Job& job = checked_job(selection, Role::kOutput, input.device());
  try {
    return output.conform(
        passes_of(job).forward(job, {input, weight, bias.value_or(at::Tensor())}));
  } catch (const KernelError& error) {
    selection.fall_back(error);
    return run_convolution(settings, input, weight, bias);
  }
}

Gradients run_convolution_backward(const Settings& settings, const at::Tensor& grad_output,
                                   const at::Tensor& input, const at::Tensor& weight,
                                   GradientMask mask) {
  const EngineScope scope(input.device());
  const std::array<ResultShape, 3> shapes = gradient_shapes(settings, grad_output, input, weight);
  const Selection selection(settings, input, weight, shapes[0].layout);
  const bool empty = selection.problem().empty();
  GradientList gradients;
  try {
    if (!empty && mask != GradientMask{})
      gradients = make_gradients(selection, {grad_output, input, weight}, mask);
  } catch (const KernelError& error) {
    selection.fall_back(error);
    return run_convolution_backward(settings, grad_output, input, weight, mask);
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

}  // namespace halfwave

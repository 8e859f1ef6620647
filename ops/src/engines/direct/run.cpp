#include <ATen/Context.h>
#include <ATen/ops/_convolution.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/pad.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "kernels/causal/plan.h"
#include "ops/src/conv/geometry.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/engines/common/placement.h"
#include "ops/src/engines/direct/engine.h"
#include "ops/src/error/norms.h"

namespace halfwave::direct {
namespace {

// What torch's flags let fp32 operands be rounded to. Without cuDNN, and on a CPU at some sizes, a
// convolution is a matrix product.
struct Roundings {
  explicit Roundings(const Job& job) {
    if (job.problem.dtype != kFp32) return;
    const at::Device device(job.device.gpu ? at::kCUDA : at::kCPU);
    of_convolution = reduced_format(device, at::Float32Op::CONV);
    if (!job.device.gpu || !at::globalContext().userEnabledCuDNN() || avoids_cudnn(job))
      of_matmul = reduced_format(device, at::Float32Op::MATMUL);
  }

  std::optional<Format> of_convolution;
  std::optional<Format> of_matmul;
};

// The padding that torch's convolution cannot do, since it pads both ends alike and with zeros.
Axis left_over(Axis axis) {
  const int64_t alike = axis.repeats_samples() ? 0 : std::min(axis.before, axis.after);
  axis.before -= alike;
  axis.after -= alike;
  return axis;
}

class TorchCall {
 public:
  explicit TorchCall(const Job& job)
      : problem_(job.problem),
        forbids_tf32_(job.request.precision.has_value()),
        avoids_cudnn_(avoids_cudnn(job)) {
    for (const Axis& axis : problem_.axes()) {
      const Axis rest = left_over(axis);
      stride_.push_back(axis.stride);
      padding_.push_back(axis.before - rest.before);
      dilation_.push_back(axis.dilation);
      ends_.insert(ends_.begin(), {rest.before, rest.after});
    }
  }

  [[nodiscard]] at::Tensor forward(const ForwardTensors& tensors) const {
    return convolve(padded(tensors.input), tensors.weight, tensors.bias, false,
                    at::DimVector(problem_.rank, 0));
  }

  [[nodiscard]] GradientList backward(const BackwardTensors& tensors, GradientMask mask) const {
    if (mask == GradientMask{true, false, false} && is_placeholder(tensors.input) && !pads()) {
      return {input_gradient(tensors), {}, {}};
    }
    if (avoids_cudnn_ && std::exchange(mask[0], false)) {
      GradientList gradients = mask == GradientMask{} ? GradientList{} : backward(tensors, mask);
      gradients[0] = input_gradient(tensors);
      return gradients;
    }
    const int64_t filters = tensors.weight.size(0);
    const auto [input, weight, bias] =
        at::convolution_backward(tensors.grad_output, padded(tensors.input), tensors.weight,
                                 at::IntArrayRef(filters), stride_, padding_, dilation_, false,
                                 at::DimVector(problem_.rank, 0), problem_.groups, mask);
    return {mask[0] && pads() ? folded(input) : input, weight, bias};
  }

  // This takes its layout from the gradient, where convolution_backward takes the input's.
  [[nodiscard]] at::Tensor input_gradient(const BackwardTensors& tensors) const {
    at::DimVector unused;
    for (const Axis& axis : problem_.axes()) {
      unused.push_back((axis.padded() - axis.span()) % axis.stride);
    }
    const at::Tensor gradient = convolve(tensors.grad_output, tensors.weight, {}, true, unused);
    return pads() ? folded(gradient) : gradient;
  }

 private:
  [[nodiscard]] bool pads() const { return std::ranges::max(ends_) > 0; }
  [[nodiscard]] PaddingMode mode() const { return problem_.axes()[0].mode; }

  [[nodiscard]] at::Tensor padded(const at::Tensor& input) const {
    constexpr std::array kModes{"constant", "reflect", "replicate", "circular"};
    return pads() ? at::pad(input, ends_, kModes[static_cast<size_t>(mode())]) : input;
  }

  [[nodiscard]] at::Tensor folded(at::Tensor gradient) const {
    const bool zeros = mode() == PaddingMode::kZeros;
    for (int i = 0; i < problem_.rank; ++i) {
      const Axis rest = left_over(problem_.axes()[i]);
      if (rest.padded() == rest.size) continue;
      gradient =
          zeros ? gradient.narrow(2 + i, rest.before, rest.size) : fold(gradient, 2 + i, rest);
    }
    return zeros ? gradient.clone() : gradient;
  }

  [[nodiscard]] at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight,
                                    const at::Tensor& bias, bool transposed,
                                    at::IntArrayRef output_padding) const {
    if (!(forbids_tf32_ || avoids_cudnn_) || !input.is_cuda()) {
      return at::convolution(input, weight, bias, stride_, padding_, dilation_, transposed,
                             output_padding, problem_.groups);
    }
    const at::Context& flags = at::globalContext();
    return at::_convolution(input, weight, bias, stride_, padding_, dilation_, transposed,
                            output_padding, problem_.groups, flags.benchmarkCuDNN(),
                            flags.deterministicCuDNN() || flags.deterministicAlgorithms(),
                            flags.userEnabledCuDNN() && !avoids_cudnn_, /*allow_tf32=*/false);
  }

  const Problem& problem_;
  bool forbids_tf32_;
  bool avoids_cudnn_;
  at::DimVector stride_;
  at::DimVector padding_;
  at::DimVector dilation_;
  c10::SmallVector<int64_t, 6> ends_;  // What is left over, from the last axis to the first.
};

// The dtype in which torch is to make a result, if it is not the tensors'.
std::optional<at::ScalarType> wider_dtype(const Job& job, Role made) {
  // With AVX512-FP16, torch 2.11's oneDNN never returns from some of these. It too would sum in
  // fp32.
  constexpr int64_t kMostSafeTaps = 13;
  if (!job.device.gpu && job.problem.dtype == kFp16 && job.problem.depthwise() &&
      job.problem.axes().back().taps > kMostSafeTaps) {
    return at::kFloat;
  }
  if (!job.request.precision) return {};
  // The flags are global, and other threads read them. Only cuDNN's forward calls take their own.
  const Roundings allowed(job);
  const bool takes_flag = job.device.gpu && made != Role::kTaps;
  if (allowed.of_matmul || (allowed.of_convolution && !takes_flag)) return at::kDouble;
  return {};
}

at::Tensor as(at::ScalarType dtype, const at::Tensor& tensor) {
  return tensor.defined() ? tensor.to(dtype) : tensor;
}

}  // namespace

// It has neither for bf16, a dilation, a stride or one tap, and torch takes depthwise layers
// itself.
bool avoids_cudnn(const Job& job) {
  const Problem& problem = job.problem;
  const auto is_dense = [](const Axis& axis) { return axis.dilation == 1 && axis.stride == 1; };
  return job.device.gpu && job.request.engine != Engine::kDirect && problem.dtype != kBf16 &&
         !problem.depthwise() && problem.plane_size(Role::kTaps) > 1 &&
         std::ranges::all_of(problem.axes(), is_dense) && causal::is_promised(problem, job.request);
}

at::Tensor forward(const Job& job, const Plan& /*plan*/, const ForwardTensors& tensors,
                   Noises& /*noises*/) {
  const std::optional<at::ScalarType> wide = wider_dtype(job, Role::kOutput);
  if (!wide) return TorchCall(job).forward(tensors);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const auto& [input, weight, bias] = tensors;
  return TorchCall(job)
      .forward({as(*wide, input), as(*wide, weight), as(*wide, bias)})
      .to(input.scalar_type());
}

GradientList backward(const Job& job, const Plan& /*plan*/, const BackwardTensors& tensors,
                      GradientMask mask, Noises& /*noises*/) {
  const TorchCall call(job);
  const std::optional<at::ScalarType> wide = wider_dtype(job, Role::kTaps);
  if (!wide) return call.backward(tensors, mask);
  const auto& [grad_output, input, weight, addend] = tensors;
  const bool input_apart = mask[0] && !wider_dtype(job, Role::kInput);
  mask[0] &= !input_apart;
  GradientList gradients;
  if (mask != GradientMask{})
    gradients = call.backward({as(*wide, grad_output), as(*wide, input), as(*wide, weight)}, mask);
  for (at::Tensor& gradient : gradients) gradient = as(weight.scalar_type(), gradient);
  if (input_apart) gradients[0] = call.input_gradient(tensors);
  return gradients;
}

ErrorNorms error(const Job& job, const Plan& /*plan*/, const ErrorQuestion& question) {
  const auto [of_convolution, of_matmul] = Roundings(job);
  const auto rounded_to = of_matmul == kBf16 || !of_convolution ? of_matmul : of_convolution;
  return direct_sum_error(
      job.problem, question,
      {.by_torch = true, .operands = job.request.precision ? std::nullopt : rounded_to});
}

}  // namespace halfwave::direct

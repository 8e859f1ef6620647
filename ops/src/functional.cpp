// The public functions: from arguments as users write them to the operators' normal form.
#include <c10/core/GradMode.h>
#include <halfwave/functional.h>

#include "ops/src/autocast.h"
#include "ops/src/convolution.h"
#include "ops/src/error/norms.h"
#include "ops/src/geometry.h"

namespace halfwave {
namespace {

using List = c10::SmallVector<int64_t, 6>;

List for_each_axis(const char* name, const Extents& extents, int64_t rank) {
  const at::IntArrayRef values(extents.values);
  TORCH_CHECK(values.size() == 1 || std::ssize(values) == rank, name, " must be one integer or ",
              rank, " of them, but got ", values);
  return values.size() == 1 ? List(rank, values[0]) : List(values.begin(), values.end());
}

// A call with a batch axis, and with padding, stride and dilation spelt out for each axis.
class NormalCall {
 public:
  NormalCall(int64_t rank, const at::Tensor& input, const at::Tensor& weight,
             const ConvFuncOptions& options)
      : options_(options), batched_(input.dim() == rank + 2) {
    TORCH_CHECK(batched_ || input.dim() == rank + 1, "Expected ", rank + 1, "D (unbatched) or ",
                rank + 2, "D (batched) input to conv", rank,
                "d, but got input of size: ", input.sym_sizes());
    TORCH_CHECK(weight.dim() == rank + 2, "weight must have ", rank + 2, " dimensions for conv",
                rank, "d, but has sizes ", weight.sym_sizes());
    stride_ = for_each_axis("stride", options.stride(), rank);
    dilation_ = for_each_axis("dilation", options.dilation(), rank);
    if (options.padding().named) {
      apply_rule(options.padding().rule, weight);
    } else {
      for (const int64_t amount : for_each_axis("padding", options.padding().amounts, rank)) {
        padding_.append({amount, amount});
      }
    }
  }

  [[nodiscard]] Settings settings() const {
    return {stride_,
            padding_,
            dilation_,
            options_.groups(),
            options_.padding_mode(),
            options_.precision(),
            options_.algorithm()};
  }
  [[nodiscard]] at::Tensor with_batch(const at::Tensor& tensor) const {
    return batched_ || !tensor.defined() ? tensor : tensor.unsqueeze(0);
  }
  [[nodiscard]] at::Tensor as_given(const at::Tensor& result) const {
    return batched_ || !result.defined() ? result : result.squeeze(0);
  }

 private:
  void apply_rule(const std::string& rule, const at::Tensor& weight) {
    TORCH_CHECK(rule == "valid" || rule == "same" || rule == "causal",
                "padding must be integers, 'valid', 'same' or 'causal', but got '", rule, "'");
    for (int64_t axis = 0; axis < std::ssize(stride_); ++axis) {
      TORCH_CHECK(rule != "same" || stride_[axis] == 1,
                  "padding='same' is not supported for strided convolutions, but got stride ",
                  at::IntArrayRef(stride_));
      const int64_t taps = weight.sym_size(2 + axis).guard_int(__FILE__, __LINE__);
      const int64_t total = rule == "valid" || taps == 0 ? 0 : (taps - 1) * dilation_[axis];
      const int64_t before = rule == "causal" ? total : total / 2;
      padding_.append({before, total - before});
    }
  }

  const ConvFuncOptions& options_;
  bool batched_;
  List stride_;
  List padding_;
  List dilation_;
};

OptionalTensor if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

at::Tensor convolve(int64_t rank, const at::Tensor& input, const at::Tensor& weight,
                    const ConvFuncOptions& options) {
  const NormalCall call(rank, input, weight, options);
  return call.as_given(dispatch_convolution(call.settings(), call.with_batch(input), weight,
                                            if_defined(options.bias())));
}

int64_t rank_of(const at::Tensor& weight) {
  TORCH_CHECK(weight.dim() >= 3 && weight.dim() <= 2 + kMaxRank,
              "weight must have 3, 4 or 5 dimensions, but has sizes ", weight.sym_sizes());
  return weight.dim() - 2;
}

// The checked tensors that the engine would be given.
ForwardTensors operands(const NormalCall& call, const at::Tensor& input, const at::Tensor& weight,
                        const at::Tensor& bias) {
  const auto seen = [](const at::Tensor& tensor) {
    return tensor.defined() ? autocast_operand(tensor.detach()) : tensor;
  };
  ForwardTensors tensors{seen(call.with_batch(input)), seen(weight), seen(bias)};
  output_shape(call.settings(), tensors.input, tensors.weight, if_defined(tensors.bias));
  return tensors;
}

ErrorNorms error_norms(ErrorKind kind, const at::Tensor& input, const at::Tensor& weight,
                       const ConvFuncOptions& options, const at::Tensor& grad_output) {
  const c10::NoGradGuard no_grad;
  const NormalCall call(rank_of(weight), input, weight, options);
  const ForwardTensors tensors = operands(call, input, weight, options.bias());
  const at::Tensor gradient = autocast_operand(call.with_batch(grad_output));
  if (gradient.defined()) gradient_shapes(call.settings(), gradient, tensors.input, tensors.weight);
  const ErrorNorms norms = error_norms(kind, call.settings(), tensors, gradient);
  return {call.as_given(norms.output), call.as_given(norms.grad_input), norms.grad_weight};
}

}  // namespace

at::Tensor conv1d(const at::Tensor& input, const at::Tensor& weight,
                  const ConvFuncOptions& options) {
  return convolve(1, input, weight, options);
}

at::Tensor conv2d(const at::Tensor& input, const at::Tensor& weight,
                  const ConvFuncOptions& options) {
  return convolve(2, input, weight, options);
}

at::Tensor conv3d(const at::Tensor& input, const at::Tensor& weight,
                  const ConvFuncOptions& options) {
  return convolve(3, input, weight, options);
}

Explanation explain(const at::Tensor& input, const at::Tensor& weight,
                    const ConvFuncOptions& options) {
  const NormalCall call(rank_of(weight), input, weight, options);
  const ForwardTensors tensors = operands(call, input, weight, options.bias());
  const auto [problem, device, plan] = plan_job(call.settings(), tensors.input, tensors.weight);
  return {.engine = std::string(engine_name(plan.engine)),
          .precision = plan.precision.name(),
          .sizes = plan.engine == Engine::kDirect ? std::vector<int64_t>()
                                                  : periods_of(problem, plan.axes),
          .workspace = plan.workspace,
          .reason = std::string(plan.reason),
          .summary = describe(problem, plan, device)};
}

ErrorNorms error_bound(const at::Tensor& input, const at::Tensor& weight,
                       const ConvFuncOptions& options, const at::Tensor& grad_output) {
  return error_norms(ErrorKind::kBound, input, weight, options, grad_output);
}

ErrorNorms error_estimate(const at::Tensor& input, const at::Tensor& weight,
                          const ConvFuncOptions& options, const at::Tensor& grad_output) {
  return error_norms(ErrorKind::kEstimate, input, weight, options, grad_output);
}

}  // namespace halfwave

// Derivatives of every order. Each operator's backward pass is made of the two operators.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <vector>

#include "ops/src/conv/geometry.h"
#include "ops/src/conv/settings_text.h"
#include "ops/src/operators.h"
#include "ops/src/rehearsal.h"
#include "ops/src/tracking.h"

namespace halfwave {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Settings outlive the call as a plain value, which compiled autograd can trace.
void save_settings(AutogradContext* context, const Settings& settings) {
  context->saved_data["settings"] = to_text(settings);
}

ParsedSettings saved_settings(AutogradContext* context) {
  return ParsedSettings(context->saved_data["settings"].toStringView());
}

// An undefined gradient is zero.
at::Tensor sum_of(const at::Tensor& a, const at::Tensor& b) {
  return a.defined() && b.defined() ? a.add(b) : a.defined() ? a : b;
}

struct Convolution : torch::autograd::Function<Convolution> {
  static constexpr bool is_traceable = true;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& input,
                            const at::Tensor& weight, const OptionalTensor& bias,
                            const Settings& settings) {
    context->save_for_backward({input, weight});
    if (bias && bias->defined()) context->saved_data["has_bias"] = true;
    save_settings(context, settings);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto convolve = [&] { return dispatch_convolution(settings, input, weight, bias); };
    if (!is_plain(input) || !is_plain(weight)) return convolve();
    return with_all_kernels(convolve, [&](const at::Tensor& output) {
      dispatch_convolution_backward(settings, output, input, weight,
                                    {input.requires_grad(), weight.requires_grad(),
                                     bias && bias->defined() && bias->requires_grad()});
    });
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const GradientMask mask{
        context->needs_input_grad(0), context->needs_input_grad(1),
        context->saved_data.count("has_bias") > 0 && context->needs_input_grad(2)};
    const auto [input, weight, bias] = dispatch_convolution_backward(
        saved_settings(context).view(), gradients[0], saved[0], saved[1], mask);
    return {input, weight, bias, at::Tensor()};
  }
};

struct ConvolutionBackward : torch::autograd::Function<ConvolutionBackward> {
  static constexpr bool is_traceable = true;

  // Returns only the gradients in `mask`: a Function's results must be defined.
  static variable_list forward(AutogradContext* context, const at::Tensor& grad_output,
                               const at::Tensor& input, const at::Tensor& weight,
                               const OptionalTensor& addend, GradientMask mask,
                               const Settings& settings) {
    if (addend && addend->defined()) context->saved_data["has_addend"] = true;
    context->save_for_backward({grad_output, input, weight});
    context->set_materialize_grads(false);
    context->saved_data["mask"] = std::vector<int64_t>(mask.begin(), mask.end());
    save_settings(context, settings);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto convolve = [&] {
      return dispatch_convolution_backward(settings, grad_output, input, weight, mask,
                                           addend.value_or(at::Tensor()));
    };
    const auto go_back = [&](const Gradients& results) {
      const at::Tensor& output = std::get<0>(results);
      if (grad_output.requires_grad()) dispatch_convolution(settings, output, weight, {});
      dispatch_convolution_backward(settings, grad_output, output, weight,
                                    {false, weight.requires_grad(), false});
    };
    const bool is_transposed_layer =
        mask[0] && is_plain(grad_output) && is_plain(weight) && is_placeholder(input);
    const auto [grad_input, grad_weight, grad_bias] =
        is_transposed_layer ? with_all_kernels(convolve, go_back) : convolve();
    variable_list results{grad_input, grad_weight, grad_bias};
    std::erase_if(results, [](const at::Tensor& result) { return !result.defined(); });
    return results;
  }

  template <class Mask>
  static Gradients spread(const variable_list& wanted, const Mask& mask) {
    auto next = wanted.begin();
    const auto take = [&](int i) { return mask[i] ? *next++ : at::Tensor(); };
    return {take(0), take(1), take(2)};
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& grad_output = saved[0];
    const at::Tensor& input = saved[1];
    const at::Tensor& weight = saved[2];
    const ParsedSettings parsed = saved_settings(context);
    const Settings settings = parsed.view();
    // These have the shapes of input, weight and bias, and take their places in the form.
    auto [like_input, like_weight, like_bias] =
        spread(gradients, context->saved_data["mask"].toIntVector());
    // A transposed convolution's gradients take the layout of its own operands.
    if (like_input.defined() && is_placeholder(input)) {
      like_input = like_input.contiguous(grad_output.suggest_memory_format());
    }

    variable_list results(6);
    if (context->needs_input_grad(0)) {
      if (like_input.defined()) results[0] = dispatch_convolution(settings, like_input, weight, {});
      if (like_weight.defined()) {
        results[0] = sum_of(results[0], dispatch_convolution(settings, input, like_weight, {}));
      }
      if (like_bias.defined() && grad_output.sym_size(1) > 0) {
        at::Tensor column = like_bias;
        for (int64_t axis = 2; axis < input.dim(); ++axis) column = column.unsqueeze(-1);
        results[0] = sum_of(results[0], column.expand_as(grad_output));
      }
    }
    if (context->needs_input_grad(1) && like_weight.defined()) {
      results[1] = std::get<0>(dispatch_convolution_backward(settings, grad_output, input,
                                                             like_weight, {true, false, false}));
    }
    if (context->needs_input_grad(2) && like_input.defined()) {
      results[2] = std::get<1>(dispatch_convolution_backward(settings, grad_output, like_input,
                                                             weight, {false, true, false}));
    }
    if (context->saved_data.count("has_addend") > 0 && context->needs_input_grad(3) &&
        like_input.defined()) {
      at::DimVector dims{0};
      for (int64_t dim = 2; dim < like_input.dim(); ++dim) dims.push_back(dim);
      results[3] = like_input.sum(dims);
    }
    return results;
  }
};

at::Tensor convolution(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
                       const OptionalTensor& bias) {
  if (is_tracked(input) || is_tracked(weight) || (bias && is_tracked(*bias))) {
    return Convolution::apply(input, weight, bias, settings);
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return dispatch_convolution(settings, input, weight, bias);
}

Gradients convolution_backward(const Settings& settings, const at::Tensor& grad_output,
                               const at::Tensor& input, const at::Tensor& weight,
                               const OptionalTensor& addend, GradientMask mask) {
  if (is_tracked(grad_output) || is_tracked(input) || is_tracked(weight) ||
      (addend && is_tracked(*addend))) {
    return ConvolutionBackward::spread(
        ConvolutionBackward::apply(grad_output, input, weight, addend, mask, settings), mask);
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return dispatch_convolution_backward(settings, grad_output, input, weight, mask,
                                       addend.value_or(at::Tensor()));
}

}  // namespace

TORCH_LIBRARY_IMPL(halfwave, Autograd, library) {
  library.impl("convolution", TORCH_FN(Flat<convolution>::call));
  library.impl("convolution_backward",
               TORCH_FN(OptionalResults<Flat<convolution_backward>::call>::call));
}

}  // namespace halfwave

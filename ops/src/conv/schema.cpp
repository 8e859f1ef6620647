// The two operators that everything else is built on. Convolution is bilinear, so they give every
// order of derivative.
#include <torch/library.h>

#include <string>

#include "ops/src/conv/settings.h"
#include "ops/src/operators.h"

namespace halfwave {
namespace {

template <auto Kernel, class... Leading>
auto call_flat(const char* name, const Settings& settings, const Leading&... leading) {
  return call_operator<Kernel>(name, leading..., settings.stride, settings.padding,
                               settings.dilation, settings.groups, settings.padding_mode,
                               settings.precision, settings.algorithm);
}

Gradients flat_backward(const Settings& settings, const at::Tensor& grad_output,
                        const at::Tensor& input, const at::Tensor& weight,
                        const OptionalTensor& addend, GradientMask mask) {
  return dispatch_convolution_backward(settings, grad_output, input, weight, mask,
                                       addend.value_or(at::Tensor()));
}

}  // namespace

at::Tensor dispatch_convolution(const Settings& settings, const at::Tensor& input,
                                const at::Tensor& weight, const OptionalTensor& bias) {
  return call_flat<Flat<dispatch_convolution>::call>("halfwave::convolution", settings, input,
                                                     weight, bias);
}

Gradients dispatch_convolution_backward(const Settings& settings, const at::Tensor& grad_output,
                                        const at::Tensor& input, const at::Tensor& weight,
                                        GradientMask mask, const at::Tensor& addend) {
  using Kernel = OptionalResults<Flat<flat_backward>::call>;
  return undefined_if_absent(call_flat<Kernel::call>("halfwave::convolution_backward", settings,
                                                     grad_output, input, weight, if_defined(addend),
                                                     mask));
}

TORCH_LIBRARY(halfwave, library) {
  const std::string settings =
      "int[] stride, int[] padding, int[] dilation, int groups, str padding_mode, str precision, "
      "str algorithm";
  library.def(("convolution(Tensor input, Tensor weight, Tensor? bias, " + settings + ") -> Tensor")
                  .c_str(),
              {at::Tag::pt2_compliant_tag});
  define_gradient_operator(library,
                           "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, "
                           "Tensor? addend, bool[3] output_mask, " +
                               settings + ")",
                           3, torch::CppFunction(&Flat<flat_backward>::call));
}

}  // namespace halfwave

// The two operators that everything else is built on. Convolution is bilinear, so they give every
// order of derivative.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <string>

#include "ops/src/settings.h"

namespace halfwave {
namespace {

template <auto Like, class... Leading>
auto call_operator(const char* name, const Settings& settings, const Leading&... leading) {
  static const auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<decltype(Flat<Like>::call)>();
  return handle.call(leading..., settings.stride, settings.padding, settings.dilation,
                     settings.groups, settings.padding_mode, settings.precision,
                     settings.algorithm);
}

}  // namespace

at::Tensor dispatch_convolution(const Settings& settings, const at::Tensor& input,
                                const at::Tensor& weight, const OptionalTensor& bias) {
  return call_operator<dispatch_convolution>("halfwave::convolution", settings, input, weight,
                                             bias);
}

Gradients dispatch_convolution_backward(const Settings& settings, const at::Tensor& grad_output,
                                        const at::Tensor& input, const at::Tensor& weight,
                                        GradientMask mask) {
  return call_operator<dispatch_convolution_backward>("halfwave::convolution_backward", settings,
                                                      grad_output, input, weight, mask);
}

TORCH_LIBRARY(halfwave, library) {
  const std::string settings =
      "int[] stride, int[] padding, int[] dilation, int groups, str padding_mode, str precision, "
      "str algorithm";
  const auto define = [&](const std::string& head, const char* results) {
    library.def((head + settings + ") -> " + results).c_str(), {at::Tag::pt2_compliant_tag});
  };
  define("convolution(Tensor input, Tensor weight, Tensor? bias, ", "Tensor");
  define(
      "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, bool[3] output_mask, ",
      "(Tensor, Tensor, Tensor)");
}

}  // namespace halfwave

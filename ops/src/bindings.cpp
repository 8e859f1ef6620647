// The public functions as torch.ops.halfwave.*, which is all that the Python package calls.
#include <halfwave/functional.h>
#include <torch/library.h>

#include <string>

#include "ops/src/settings_text.h"

namespace halfwave {
namespace {

// `given` has its lists as the user wrote them.
ConvFuncOptions options_of(const OptionalTensor& bias, const Settings& given,
                           std::optional<std::string_view> padding_rule) {
  ConvFuncOptions options;
  if (bias) options.bias(*bias);
  options.stride(given.stride).dilation(given.dilation).groups(given.groups);
  options.padding(padding_rule ? Padding(std::string(*padding_rule)) : given.padding);
  options.padding_mode() = given.padding_mode;
  options.precision() = given.precision;
  options.algorithm() = given.algorithm;
  return options;
}

// Gives a function that takes options the flat signature of its schema.
template <auto Function>
struct Binding;

template <class Result, class... Extra,
          Result (*Function)(const at::Tensor&, const at::Tensor&, const ConvFuncOptions&,
                             Extra...)>
struct Binding<Function> {
  static Result call(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                     at::IntArrayRef stride, at::IntArrayRef padding,
                     std::optional<std::string_view> padding_rule, at::IntArrayRef dilation,
                     int64_t groups, std::string_view padding_mode, std::string_view precision,
                     std::string_view algorithm, Extra... extra) {
    const Settings given{stride, padding, dilation, groups, padding_mode, precision, algorithm};
    return Function(input, weight, options_of(bias, given, padding_rule), extra...);
  }

  static Result from_text(const at::Tensor& input, const at::Tensor& weight,
                          const OptionalTensor& bias, std::string_view text, Extra... extra) {
    const ParsedSettings given(text);
    return Function(input, weight, options_of(bias, given.view(), given.padding_rule()), extra...);
  }
};

auto explain_fields(const at::Tensor& input, const at::Tensor& weight,
                    const ConvFuncOptions& options) {
  const auto [engine, precision, sizes, workspace, reason, summary] =
      explain(input, weight, options);
  return std::tuple(engine, precision, sizes, workspace, reason, summary);
}

template <auto Norms>
std::tuple<at::Tensor, OptionalTensor, OptionalTensor> error_fields(
    const at::Tensor& input, const at::Tensor& weight, const ConvFuncOptions& options,
    const OptionalTensor& grad_output) {
  const ErrorNorms norms = Norms(input, weight, options, grad_output.value_or(at::Tensor()));
  if (!grad_output) return {norms.output, std::nullopt, std::nullopt};
  return {norms.output, norms.grad_input, norms.grad_weight};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  const auto define = [&](const std::string& name, const char* rest, auto kernel) {
    const std::string schema =
        name +
        "(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
        "str? padding_rule, int[] dilation, int groups, str padding_mode, str precision, "
        "str algorithm" +
        rest;
    library.def(schema.c_str(), kernel, {at::Tag::pt2_compliant_tag});
  };
  define("conv1d", ") -> Tensor", TORCH_FN(Binding<conv1d>::call));
  define("conv2d", ") -> Tensor", TORCH_FN(Binding<conv2d>::call));
  define("conv3d", ") -> Tensor", TORCH_FN(Binding<conv3d>::call));
  // The Python package's way to the same three, for calls that nothing watches.
  const auto define_from_text = [&](const std::string& name, auto kernel) {
    const std::string schema =
        "_" + name + "_from_text(Tensor input, Tensor weight, Tensor? bias, str text) -> Tensor";
    library.def(schema.c_str(), kernel, {at::Tag::pt2_compliant_tag});
  };
  define_from_text("conv1d", TORCH_FN(Binding<conv1d>::from_text));
  define_from_text("conv2d", TORCH_FN(Binding<conv2d>::from_text));
  define_from_text("conv3d", TORCH_FN(Binding<conv3d>::from_text));
  define("explain", ") -> (str, str, int[], int, str, str)",
         TORCH_FN(Binding<explain_fields>::call));
  const char* const norms = ", Tensor? grad_output) -> (Tensor, Tensor?, Tensor?)";
  define("error_bound", norms, TORCH_FN(Binding<error_fields<error_bound>>::call));
  define("error_estimate", norms, TORCH_FN(Binding<error_fields<error_estimate>>::call));
  library.def("check_settings(str precision, str algorithm) -> ()", TORCH_FN(check_settings));
  library.def("set_workspace_limit(int bytes) -> int", TORCH_FN(set_workspace_limit));
}

}  // namespace halfwave

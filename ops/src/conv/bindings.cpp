// The public functions as torch.ops.halfwave.*, which is all that the Python package calls.
#include <halfwave/functional.h>
#include <torch/library.h>

#include <string>

#include "ops/src/conv/settings_text.h"
#include "ops/src/error/bound_operator.h"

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

using Convolve = at::Tensor (*)(const at::Tensor&, const at::Tensor&, const ConvFuncOptions&);

// These give a function that takes options the flat signature of its schema.
template <Convolve Function>
struct Plain {
  static at::Tensor call(const at::Tensor& input, const at::Tensor& weight,
                         const OptionalTensor& bias, at::IntArrayRef stride,
                         at::IntArrayRef padding, std::optional<std::string_view> padding_rule,
                         at::IntArrayRef dilation, int64_t groups, std::string_view padding_mode,
                         std::string_view precision, std::string_view algorithm) {
    const Settings given{stride, padding, dilation, groups, padding_mode, precision, algorithm};
    return Function(input, weight, options_of(bias, given, padding_rule));
  }

  static at::Tensor from_text(const at::Tensor& input, const at::Tensor& weight,
                              const OptionalTensor& bias, std::string_view text) {
    const ParsedSettings given(text);
    return Function(input, weight, options_of(bias, given.view(), given.padding_rule()));
  }
};

template <Convolve Function>
struct Transposed {
  static at::Tensor call(const at::Tensor& input, const at::Tensor& weight,
                         const OptionalTensor& bias, at::IntArrayRef stride,
                         at::IntArrayRef padding, at::IntArrayRef output_padding, int64_t groups,
                         at::IntArrayRef dilation, std::string_view precision,
                         std::string_view algorithm) {
    const Settings given{stride, padding, dilation, groups, "zeros", precision, algorithm};
    return Function(input, weight, options_of(bias, given, {}).output_padding(output_padding));
  }

  // The output padding comes before the settings.
  static at::Tensor from_text(const at::Tensor& input, const at::Tensor& weight,
                              const OptionalTensor& bias, std::string_view text) {
    const auto extra = take_list(text);
    const ParsedSettings given(text);
    return Function(input, weight,
                    options_of(bias, given.view(), {}).output_padding(at::IntArrayRef(extra)));
  }
};

template <auto Function>
struct Inspecting;

template <class Result, class... Extra,
          Result (*Function)(const at::Tensor&, const at::Tensor&, const ConvFuncOptions&,
                             Extra...)>
struct Inspecting<Function> {
  static Result call(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                     at::IntArrayRef stride, at::IntArrayRef padding,
                     std::optional<std::string_view> padding_rule, at::IntArrayRef dilation,
                     int64_t groups, std::string_view padding_mode, std::string_view precision,
                     std::string_view algorithm, Extra... extra, bool transposed,
                     at::IntArrayRef output_padding) {
    const Settings given{stride, padding, dilation, groups, padding_mode, precision, algorithm};
    ConvFuncOptions options = options_of(bias, given, padding_rule);
    return Function(input, weight, options.transposed(transposed).output_padding(output_padding),
                    extra...);
  }
};

auto explain_fields(const at::Tensor& input, const at::Tensor& weight,
                    const ConvFuncOptions& options) {
  const Explanation plan = explain(input, weight, options);
  return std::tuple(plan.engine, plan.precision, plan.sizes, plan.workspace, plan.reason,
                    plan.summary);
}

auto choice_fields(const at::Tensor& input, const at::Tensor& weight,
                   const ConvFuncOptions& options, int64_t result) {
  TORCH_CHECK_INDEX(result >= 0 && result < 3, "result must be 0, 1 or 2, but got ", result);
  const Explanation plan = explain(input, weight, options);
  const EngineChoice& choice =
      *std::array{&plan.output, &plan.grad_input, &plan.grad_weight}[result];
  std::vector<std::string> engines;
  std::vector<double> seconds;
  for (const auto& [engine, time] : choice.seconds) {
    engines.push_back(engine);
    seconds.push_back(time);
  }
  return std::tuple(choice.engine, choice.reason, choice.timed, engines, seconds);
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
  const std::string tensors = "(Tensor input, Tensor weight, Tensor? bias, ";
  const std::string plain =
      "int[] stride, int[] padding, str? padding_rule, int[] dilation, int groups, "
      "str padding_mode, str precision, str algorithm";
  const std::string transposed =
      "int[] stride, int[] padding, int[] output_padding, int groups, int[] dilation, "
      "str precision, str algorithm";
  const auto define = [&](const std::string& name, const std::string& rest, auto kernel) {
    library.def((name + tensors + rest).c_str(), kernel, {at::Tag::pt2_compliant_tag});
  };
  const auto convolution = [&]<class Binding>(const std::string& name, const std::string& settings,
                                              Binding /*type*/) {
    define(name, settings + ") -> Tensor", &Binding::call);
    // The Python package's way to it, for calls that nothing watches.
    define("_" + name + "_from_text", "str text) -> Tensor", &Binding::from_text);
  };
  convolution("conv1d", plain, Plain<conv1d>());
  convolution("conv2d", plain, Plain<conv2d>());
  convolution("conv3d", plain, Plain<conv3d>());
  convolution("conv_transpose1d", transposed, Transposed<conv_transpose1d>());
  convolution("conv_transpose2d", transposed, Transposed<conv_transpose2d>());
  convolution("conv_transpose3d", transposed, Transposed<conv_transpose3d>());

  const std::string tail = ", bool transposed=False, int[] output_padding=[0]) -> ";
  library.def(("explain" + tensors + plain + tail + "(str, str, int[], int, str, str)").c_str(),
              &Inspecting<explain_fields>::call);
  library.def(("explain_choice" + tensors + plain + ", int result" + tail +
               "(str, str, bool, str[], float[])")
                  .c_str(),
              &Inspecting<choice_fields>::call);
  const std::string norms =
      tensors + plain + ", Tensor? grad_output" + tail + "(Tensor, Tensor?, Tensor?)";
  define_bound<Inspecting<error_fields<error_bound>>::call>(library, "error_bound" + norms,
                                                            /*autocast=*/true);
  define_bound<Inspecting<error_fields<error_estimate>>::call>(library, "error_estimate" + norms,
                                                               /*autocast=*/true);
  library.def("check_settings(str precision, str algorithm) -> ()", TORCH_FN(check_settings));
  library.def("freeze(Tensor weight, bool mode) -> ()", &freeze);
  library.def("set_workspace_limit(int bytes) -> int", TORCH_FN(set_workspace_limit));
}

}  // namespace halfwave

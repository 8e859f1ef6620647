// The public functions as torch.ops.halfwave.*, which is all that the Python package calls.
#include <torch/library.h>

#include <string>

#include "ops/src/conv/functional.h"
#include "ops/src/conv/settings_text.h"
#include "ops/src/error/bound_operator.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

at::Tensor or_undefined(const OptionalTensor& tensor) { return tensor.value_or(at::Tensor()); }

// These give a function that takes Arguments the flat signature of its schema.
template <int Rank>
struct Plain {
  static at::Tensor call(const at::Tensor& input, const at::Tensor& weight,
                         const OptionalTensor& bias, at::IntArrayRef stride,
                         at::IntArrayRef padding, std::optional<std::string_view> padding_rule,
                         at::IntArrayRef dilation, int64_t groups, std::string_view padding_mode,
                         std::string_view precision, std::string_view algorithm) {
    const Settings given{stride, padding, dilation, groups, padding_mode, precision, algorithm};
    return convolve(Rank, input, weight, {or_undefined(bias), given, padding_rule});
  }

  static at::Tensor from_text(const at::Tensor& input, const at::Tensor& weight,
                              const OptionalTensor& bias, std::string_view text) {
    const ParsedSettings given(text);
    return convolve(Rank, input, weight, {or_undefined(bias), given.view(), given.padding_rule()});
  }
};

template <int Rank>
struct Transposed {
  static at::Tensor call(const at::Tensor& input, const at::Tensor& weight,
                         const OptionalTensor& bias, at::IntArrayRef stride,
                         at::IntArrayRef padding, at::IntArrayRef output_padding, int64_t groups,
                         at::IntArrayRef dilation, std::string_view precision,
                         std::string_view algorithm) {
    const Settings given{stride, padding, dilation, groups, "zeros", precision, algorithm};
    return convolve(Rank, input, weight, {or_undefined(bias), given, {}, true, output_padding});
  }

  // The output padding comes before the settings.
  static at::Tensor from_text(const at::Tensor& input, const at::Tensor& weight,
                              const OptionalTensor& bias, std::string_view text) {
    const auto extra = take_list(text);
    const ParsedSettings given(text);
    return convolve(Rank, input, weight, {or_undefined(bias), given.view(), {}, true, extra});
  }
};

template <auto Function>
struct Inspecting;

template <class Result, class... Extra,
          Result (*Function)(const at::Tensor&, const at::Tensor&, const Arguments&, Extra...)>
struct Inspecting<Function> {
  static Result call(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                     at::IntArrayRef stride, at::IntArrayRef padding,
                     std::optional<std::string_view> padding_rule, at::IntArrayRef dilation,
                     int64_t groups, std::string_view padding_mode, std::string_view precision,
                     std::string_view algorithm, Extra... extra, bool transposed,
                     at::IntArrayRef output_padding) {
    const Settings given{stride, padding, dilation, groups, padding_mode, precision, algorithm};
    return Function(input, weight,
                    {or_undefined(bias), given, padding_rule, transposed, output_padding},
                    extra...);
  }
};

auto explain_fields(const at::Tensor& input, const at::Tensor& weight, const Arguments& given) {
  const Explanation plan = explain(input, weight, given);
  return std::tuple(plan.engine, plan.precision, plan.sizes, plan.workspace, plan.reason,
                    plan.summary);
}

auto choice_fields(const at::Tensor& input, const at::Tensor& weight, const Arguments& given,
                   int64_t result) {
  TORCH_CHECK_INDEX(result >= 0 && result < 3, "result must be 0, 1 or 2, but got ", result);
  const Explanation plan = explain(input, weight, given);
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

template <ErrorKind Kind>
std::tuple<at::Tensor, OptionalTensor, OptionalTensor> error_fields(
    const at::Tensor& input, const at::Tensor& weight, const Arguments& given,
    const OptionalTensor& grad_output) {
  const ErrorNorms norms = error_norms(Kind, input, weight, given, or_undefined(grad_output));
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
  convolution("conv1d", plain, Plain<1>());
  convolution("conv2d", plain, Plain<2>());
  convolution("conv3d", plain, Plain<3>());
  convolution("conv_transpose1d", transposed, Transposed<1>());
  convolution("conv_transpose2d", transposed, Transposed<2>());
  convolution("conv_transpose3d", transposed, Transposed<3>());

  const std::string tail = ", bool transposed=False, int[] output_padding=[0]) -> ";
  library.def(("explain" + tensors + plain + tail + "(str, str, int[], int, str, str)").c_str(),
              &Inspecting<explain_fields>::call);
  library.def(("explain_choice" + tensors + plain + ", int result" + tail +
               "(str, str, bool, str[], float[])")
                  .c_str(),
              &Inspecting<choice_fields>::call);
  library.def(("_is_direct" + tensors + plain + tail + "bool").c_str(),
              &Inspecting<is_direct>::call);
  const std::string norms =
      tensors + plain + ", Tensor? grad_output" + tail + "(Tensor, Tensor?, Tensor?)";
  define_bound<Inspecting<error_fields<ErrorKind::kBound>>::call>(library, "error_bound" + norms,
                                                                  /*autocast=*/true);
  define_bound<Inspecting<error_fields<ErrorKind::kEstimate>>::call>(library,
                                                                     "error_estimate" + norms,
                                                                     /*autocast=*/true);
  define_bound<Inspecting<error_fields<ErrorKind::kRepairs>>::call>(library,
                                                                    "repaired_share" + norms,
                                                                    /*autocast=*/true);
  library.def("check_settings(str precision, str algorithm) -> ()", TORCH_FN(check_settings));
  library.def("_has_gpu_engines() -> bool", [] { return gpu::serves(at::kCUDA); });
  library.def("freeze(Tensor weight, bool mode) -> ()", &freeze);
  library.def("set_workspace_limit(int bytes) -> int", TORCH_FN(set_workspace_limit));
}

}  // namespace halfwave

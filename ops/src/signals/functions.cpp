// filter_bank, fftconvolve and their bounds, for C++ and as operators.
#include <halfwave/signals.h>
#include <torch/library.h>

#include <tuple>

#include "ops/src/conv/settings.h"
#include "ops/src/error/bound_operator.h"
#include "ops/src/signals/arrangement.h"

namespace halfwave {
namespace signals {
namespace {

using NormFields = std::tuple<at::Tensor, OptionalTensor, OptionalTensor>;

NormFields fields_of(const ErrorNorms& norms) {
  if (!norms.grad_input.defined()) return {norms.output, std::nullopt, std::nullopt};
  return {norms.output, norms.grad_input, norms.grad_weight};
}

ErrorNorms norms_of(const NormFields& fields) {
  const auto& [output, grad_input, grad_weight] = fields;
  return {output, grad_input.value_or(at::Tensor()), grad_weight.value_or(at::Tensor())};
}

at::OptionalIntArrayRef dims_of(const FftConvolveFuncOptions& options) {
  const auto& dims = options.dims();
  return dims ? at::OptionalIntArrayRef(*dims) : std::nullopt;
}

// Undefined if there is no gradient.
at::Tensor checked_gradient(const OptionalTensor& gradient, const Bank& bank,
                            c10::SymIntArrayRef sizes) {
  if (!gradient || !gradient->defined()) return {};
  TORCH_CHECK_VALUE(gradient->sym_sizes() == sizes &&
                        gradient->scalar_type() == bank.result_dtype() &&
                        gradient->device() == bank.signal.device(),
                    "grad_output must be like the result, which is ", bank.result_dtype(), " ",
                    sizes, " on ", bank.signal.device(), ", but is ", gradient->scalar_type(), " ",
                    gradient->sym_sizes(), " on ", gradient->device());
  return gradient->detach();
}

// The signal's leading sizes, and then these.
c10::SymDimVector after_leading(const at::Tensor& signal, c10::SymIntArrayRef last) {
  c10::SymDimVector sizes(signal.sym_sizes().begin(), signal.sym_sizes().end() - 1);
  sizes.append(last.begin(), last.end());
  return sizes;
}

at::Tensor apply_bank(const at::Tensor& signal, const at::Tensor& filters, std::string_view mode,
                      bool power, std::string_view precision) {
  const at::Tensor result = dispatch_bank(make_bank(signal, filters, mode, power, precision));
  return result.view_symint(after_leading(signal, result.sym_sizes().slice(2)));
}

NormFields bound_bank(const at::Tensor& signal, const at::Tensor& filters, std::string_view mode,
                      bool power, std::string_view precision, const OptionalTensor& grad_output) {
  const Bank bank = make_bank(signal.detach(), filters.detach(), mode, power, precision);
  const at::Tensor gradient = checked_gradient(
      grad_output, bank, after_leading(signal, {filters.size(0), bank.outputs(0)}));
  ErrorNorms norms = bank_error_bound(
      bank, gradient.defined() ? gradient.reshape_symint(bank.result_sizes()) : gradient,
      {signal.scalar_type(), filters.scalar_type()});
  norms.output = norms.output.reshape_symint(after_leading(signal, {filters.size(0)}));
  if (gradient.defined()) {
    norms.grad_input = norms.grad_input.reshape_symint(after_leading(signal, {}));
    norms.grad_weight = norms.grad_weight.squeeze(0);
  }
  return fields_of(norms);
}

bool is_exact(const at::Tensor& x, const at::Tensor& y, std::string_view precision) {
  return precision == "auto" && c10::isIntegralType(x.scalar_type(), /*includeBool=*/true) &&
         c10::isIntegralType(y.scalar_type(), /*includeBool=*/true);
}

at::Tensor convolve(const at::Tensor& x, const at::Tensor& y, std::string_view mode,
                    at::OptionalIntArrayRef dims, std::string_view precision) {
  if (is_exact(x, y, precision)) return convolve_integers(x, y, mode, dims);
  const Arrangement arrangement(x, y, mode, dims, precision);
  return arrangement.restored_result(dispatch_bank(arrangement.bank()));
}

NormFields bound_convolution(const at::Tensor& x, const at::Tensor& y, std::string_view mode,
                             at::OptionalIntArrayRef dims, std::string_view precision,
                             const OptionalTensor& grad_output) {
  if (is_exact(x, y, precision))
    return bound_convolution(x.to(at::kDouble), y.to(at::kDouble), mode, dims, "fp64", grad_output);
  const Arrangement arrangement(x.detach(), y.detach(), mode, dims, precision);
  const at::Tensor gradient =
      checked_gradient(grad_output, arrangement.bank(), arrangement.result_sizes());
  return fields_of(arrangement.restored(bank_error_bound(
      arrangement.bank(), gradient.defined() ? arrangement.arranged_result(gradient) : gradient,
      arrangement.given_dtypes())));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  const auto define = [&](const std::string& name, const char* arguments, auto function,
                          auto bound) {
    library.def((name + arguments + ") -> Tensor").c_str(), function, {at::Tag::pt2_compliant_tag});
    const char* const norms = ", Tensor? grad_output) -> (Tensor, Tensor?, Tensor?)";
    define_bound<decltype(bound)::func_ptr()>(library, name + "_error_bound" + arguments + norms,
                                              /*autocast=*/false);
  };
  define("filter_bank", "(Tensor signal, Tensor filters, str mode, bool power, str precision",
         TORCH_FN(apply_bank), TORCH_FN(bound_bank));
  define("fftconvolve", "(Tensor x, Tensor y, str mode, int[]? dims, str precision",
         TORCH_FN(convolve), TORCH_FN(bound_convolution));
}

}  // namespace signals

at::Tensor filter_bank(const at::Tensor& signal, const at::Tensor& filters,
                       const FilterBankFuncOptions& options) {
  return signals::apply_bank(signal, filters, options.mode(), options.power(), options.precision());
}

ErrorNorms filter_bank_error_bound(const at::Tensor& signal, const at::Tensor& filters,
                                   const FilterBankFuncOptions& options,
                                   const at::Tensor& grad_output) {
  return signals::norms_of(signals::bound_bank(signal, filters, options.mode(), options.power(),
                                               options.precision(), grad_output));
}

at::Tensor fftconvolve(const at::Tensor& x, const at::Tensor& y,
                       const FftConvolveFuncOptions& options) {
  return signals::convolve(x, y, options.mode(), signals::dims_of(options), options.precision());
}

ErrorNorms fftconvolve_error_bound(const at::Tensor& x, const at::Tensor& y,
                                   const FftConvolveFuncOptions& options,
                                   const at::Tensor& grad_output) {
  return signals::norms_of(signals::bound_convolution(
      x, y, options.mode(), signals::dims_of(options), options.precision(), grad_output));
}

}  // namespace halfwave

// The operator's schema, shapes, choice of engine and derivatives. Only the operands are saved.
#include "ops/src/signals/bank.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "ops/src/fallback.h"
#include "ops/src/operators.h"
#include "ops/src/rehearsal.h"
#include "ops/src/signals/composed.h"
#include "ops/src/signals/fused.h"
#include "ops/src/tracking.h"

namespace halfwave::signals {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// Gives a kernel that takes a Bank the flat signature of its schema.
template <at::Tensor (*Kernel)(const Bank&)>
at::Tensor flat(const at::Tensor& signal, const at::Tensor& filters, int64_t crop, bool power,
                std::string_view precision) {
  TORCH_CHECK_VALUE(crop >= 0 && crop <= static_cast<int64_t>(Crop::kLikeFilters),
                    "unknown crop: ", crop);
  return Kernel({signal, filters, static_cast<Crop>(crop), power, precision});
}

void check(const Bank& bank) {
  check_settings(bank.precision, "fft");
  TORCH_CHECK(bank.signal.device() == bank.filters.device(),
              "the operands must be on one device, but are on ", bank.signal.device(), " and ",
              bank.filters.device());
  TORCH_CHECK(bank.rank() >= 1 && bank.filters.dim() == bank.signal.dim() &&
                  bank.filters.sym_size(0) == bank.signal.sym_size(1) &&
                  c10::toRealValueType(bank.filters.scalar_type()) == bank.part_dtype(),
              "the operands are not in the form that filter_bank and fftconvolve give them");
}

// It serves meta tensors too, whose sizes may be symbolic.
at::Tensor forward(const Bank& bank) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  check(bank);
  const auto empty_result = [&] {
    return bank.signal.new_empty_symint(bank.result_sizes(), bank.result_dtype());
  };
  if (has_no_work(bank.signal.device()) || bank.empty()) return empty_result();
  const std::optional<BankShape> shape = fused_shape(bank);
  if (!shape) return Composed(bank).forward();
  try {
    return with_all_kernels([&] {
      at::Tensor result = empty_result();
      run_fused(bank, *shape, result);
      return result;
    });
  } catch (const KernelError& error) {
    warn_of_fallback(error);
    return Composed(bank).forward();
  }
}

at::Tensor below_autograd(const Bank& bank) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return dispatch_bank(bank);
}

struct ConvolveBank : torch::autograd::Function<ConvolveBank> {
  static constexpr bool is_traceable = true;

  // The bank's tensors come before it too, where autograd looks for them.
  static at::Tensor forward(AutogradContext* context, const at::Tensor& signal,
                            const at::Tensor& filters, const Bank& bank) {
    context->save_for_backward({signal, filters});
    context->saved_data["crop"] = static_cast<int64_t>(bank.crop);
    context->saved_data["power"] = bank.power;
    context->saved_data["precision"] = bank.precision;
    return below_autograd(bank);
  }

  // Autograd sees every step of this, which gives the higher derivatives.
  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    const variable_list saved = context->get_saved_variables();
    const Bank bank{saved[0], saved[1], static_cast<Crop>(context->saved_data["crop"].toInt()),
                    context->saved_data["power"].toBool(),
                    context->saved_data["precision"].toStringView()};
    if (bank.empty()) return {at::zeros_like(saved[0]), at::zeros_like(saved[1]), {}};
    const auto [signal, filters] = Composed(bank).backward(
        bank.power ? gradient_before_power(bank, gradients[0]) : gradients[0],
        {context->needs_input_grad(0), context->needs_input_grad(1)});
    return {signal, filters, {}};
  }
};

at::Tensor with_autograd(const Bank& bank) {
  return is_tracked(bank.signal) || is_tracked(bank.filters)
             ? ConvolveBank::apply(bank.signal, bank.filters, bank)
             : below_autograd(bank);
}

}  // namespace

c10::SymInt Bank::outputs(int64_t axis) const {
  const c10::SymInt size = signal.sym_size(2 + axis);
  const c10::SymInt taps = filters.sym_size(2 + axis);
  if (crop == Crop::kFull) return size + taps - 1;
  if (crop == Crop::kValid) return (size < taps ? taps - size : size - taps) + 1;
  return crop == Crop::kLikeSignal ? size : taps;
}

c10::SymInt Bank::first(int64_t axis) const {
  return (signal.sym_size(2 + axis) + filters.sym_size(2 + axis) - 1 - outputs(axis)) / 2;
}

c10::SymDimVector Bank::result_sizes() const {
  c10::SymDimVector sizes{signal.sym_size(0), signal.sym_size(1), filters.sym_size(1)};
  for (int64_t axis = 0; axis < rank(); ++axis) sizes.push_back(outputs(axis));
  return sizes;
}

at::Tensor dispatch_bank(const Bank& bank) {
  return call_operator<flat<forward>>("halfwave::_convolve_bank", bank.signal, bank.filters,
                                      static_cast<int64_t>(bank.crop), bank.power, bank.precision);
}

at::Tensor gradient_before_power(const Bank& bank, const at::Tensor& grad_power) {
  const at::Tensor parts =
      parts_of(dispatch_bank(bank.without_power())).mul(grad_power.unsqueeze(-1)).mul(2);
  return bank.real() ? parts.squeeze(-1) : at::view_as_complex(parts.contiguous());
}

at::Tensor parts_of(const at::Tensor& numbers) {
  return numbers.is_complex() ? at::view_as_real(numbers.resolve_conj()) : numbers.unsqueeze(-1);
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def(
      "_convolve_bank(Tensor signal, Tensor filters, int crop, bool power, str precision) -> "
      "Tensor",
      {at::Tag::pt2_compliant_tag});
  for (const auto key : {c10::DispatchKey::CompositeExplicitAutograd, c10::DispatchKey::Meta})
    library.impl("_convolve_bank", key, TORCH_FN(flat<forward>));
  library.impl("_convolve_bank", c10::DispatchKey::Autograd, TORCH_FN(flat<with_autograd>));
}

}  // namespace halfwave::signals

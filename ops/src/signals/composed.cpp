#include "ops/src/signals/composed.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_complex.h>

#include <algorithm>
#include <numeric>

#include "ops/src/conv/convolution.h"
#include "ops/src/error/norms.h"

namespace halfwave::signals {
namespace {

// The convolution's settings are plain integers, so a trace holds only for these values.
int64_t fixed(const c10::SymInt& size) { return size.guard_int(__FILE__, __LINE__); }

at::Tensor padded(const at::Tensor& tensor, std::vector<int64_t> amounts, int sign) {
  if (std::ranges::all_of(amounts, [](int64_t amount) { return amount == 0; })) return tensor;
  for (int64_t& amount : amounts) amount *= sign;
  return at::constant_pad_nd(tensor, amounts);
}

at::Tensor unflattened(const at::Tensor& tensor, int64_t dim, const c10::SymInt& inner) {
  return tensor.unflatten_symint(dim, {tensor.sym_size(dim) / inner, inner});
}

// The inverse of parts_of. A fresh copy has the even strides that a complex view needs.
at::Tensor numbers_of(const at::Tensor& parts) {
  if (parts.sym_size(-1) == 1) return parts.squeeze(-1).contiguous();
  return at::view_as_complex(parts.clone(at::MemoryFormat::Contiguous));
}

at::Tensor power_of(const at::Tensor& parts) {
  const at::Tensor wide = parts.to(c10::promoteTypes(parts.scalar_type(), at::kFloat));
  const at::Tensor re = wide.select(-1, 0);
  at::Tensor power = re.mul(re);
  if (wide.size(-1) == 2) power.addcmul_(wide.select(-1, 1), wide.select(-1, 1));
  return power.to(parts.scalar_type()).contiguous();
}

}  // namespace

Composed::Composed(const Bank& bank) : bank_(bank), ones_(bank.rank(), 1), weight_(make_weight()) {
  for (int64_t axis = 0; axis < bank.rank(); ++axis) {
    const c10::SymInt first = bank.first(axis);
    const int64_t before = fixed(bank.filters.sym_size(2 + axis) - 1 - first);
    const int64_t after = fixed(first + bank.outputs(axis) - bank.signal.sym_size(2 + axis));
    padding_.insert(padding_.end(), {std::max<int64_t>(before, 0), std::max<int64_t>(after, 0)});
    unused_.insert(unused_.begin(), {std::max<int64_t>(-before, 0), std::max<int64_t>(-after, 0)});
  }
  input_ = split(padded(bank.signal, unused_, -1)).contiguous();
}

Settings Composed::settings() const {
  return {ones_,   padding_,
          ones_,   fixed(bank_.signal.sym_size(1)),
          "zeros", spell_auto(bank_.precision, kAutoForSignals),
          "fft"};
}

// From [items, channels, ...].
at::Tensor Composed::split(const at::Tensor& numbers) const {
  if (!numbers.is_complex()) return numbers;
  return parts_of(numbers).movedim(-1, parts_axis() + 1).flatten(parts_axis(), parts_axis() + 1);
}

// The inverse for what was complex, with the parts on a last axis.
at::Tensor Composed::gather(const at::Tensor& reals) const {
  return unflattened(reals, parts_axis(), 2).movedim(parts_axis() + 1, -1);
}

// The operator correlates.
at::Tensor Composed::reversed(const at::Tensor& weight) const {
  std::vector<int64_t> axes(bank_.rank());
  std::iota(axes.begin(), axes.end(), 2);
  return weight.flip(axes);
}

// Beside a complex signal, a tap a + ib is the matrix [[a, -b], [b, a]].
at::Tensor Composed::make_weight() const {
  const at::Tensor parts = parts_of(bank_.filters).flatten(0, 1).movedim(-1, 1);
  at::Tensor matrices = parts.unsqueeze(2);
  if (bank_.filters.is_complex() && bank_.signal.is_complex()) {
    matrices = at::stack({parts, at::stack({parts.select(1, 1).neg(), parts.select(1, 0)}, 1)}, 2);
  }
  return reversed(matrices.flatten(0, 1)).contiguous();
}

// Adds up the entries that each part of a tap went to, where -b counts with `sign`. The result is
// [groups, count, ..., parts].
at::Tensor Composed::gather_weight(const at::Tensor& weight, int sign) const {
  const at::Tensor matrices = unflattened(weight, 0, bank_.filters.is_complex() ? 2 : 1);
  at::Tensor parts = matrices.select(2, 0);
  if (matrices.sym_size(2) == 2) {
    const at::Tensor other = matrices.select(2, 1);
    parts = parts.add(at::stack({other.select(1, 1), other.select(1, 0).mul(sign)}, 1));
  }
  return unflattened(parts.movedim(1, -1), 0, bank_.filters.sym_size(1));
}

at::Tensor Composed::forward() const {
  const at::Tensor output = run_convolution(settings(), input_, weight_, std::nullopt);
  const at::Tensor parts =
      unflattened(bank_.real() ? output.unsqueeze(-1) : gather(output), 1, bank_.filters.size(1));
  return bank_.power ? power_of(parts) : numbers_of(parts);
}

BankGradients Composed::backward(const at::Tensor& grad_output, Wanted wanted) const {
  const auto [input, weight, bias] = dispatch_convolution_backward(
      settings(), split(grad_output.flatten(1, 2)), input_, weight_, {wanted[0], wanted[1], false});
  BankGradients gradients;
  if (wanted[0]) {
    const at::Tensor whole = padded(input, unused_, 1);
    gradients[0] = bank_.signal.is_complex() ? numbers_of(gather(whole)) : whole;
  }
  if (wanted[1]) gradients[1] = numbers_of(gather_weight(reversed(weight), -1));
  return gradients;
}

ErrorNorms Composed::error_bound(const at::Tensor& grad_output) const {
  const auto combined = [](const at::Tensor& parts) {
    return parts.size(-1) == 1 ? parts.squeeze(-1) : parts.select(-1, 0).hypot(parts.select(-1, 1));
  };
  ErrorNorms norms =
      error_norms(ErrorKind::kBound, settings(), {input_, weight_, {}},
                  grad_output.defined() ? split(grad_output.flatten(1, 2)) : grad_output);
  if (!bank_.real()) norms.output = combined(gather(norms.output));
  norms.output = unflattened(norms.output, 1, bank_.filters.size(1));
  if (!grad_output.defined()) return norms;
  if (bank_.signal.is_complex()) norms.grad_input = combined(gather(norms.grad_input));
  norms.grad_weight = combined(gather_weight(norms.grad_weight, 1));
  return norms;
}

}  // namespace halfwave::signals

// Exact convolution of integers. They are cut into digits so short that an fp64 transform's error
// stays under a half, and the digits' results are rounded and added as integers.
#include <cmath>

#include "ops/src/signals/arrangement.h"
#include "ops/src/tracking.h"

namespace halfwave::signals {
namespace {

// Takes off the lowest digit. It has either sign, so that a small negative number has few.
at::Tensor take_digit(at::Tensor& number, int bits) {
  const at::Tensor low = number.bitwise_and((int64_t{1} << bits) - 1);
  const at::Tensor borrow = low.bitwise_right_shift(bits - 1);
  number = number.bitwise_right_shift(bits).add(borrow);
  return low.sub(borrow, int64_t{1} << bits);
}

// A CPU can tell when the rest are zeros.
std::vector<at::Tensor> digits_of(const at::Tensor& integers, int bits) {
  const bool can_look = integers.is_cpu() && is_plain(integers);
  std::vector<at::Tensor> digits;
  at::Tensor rest = integers.to(at::kLong);
  for (int64_t left = 8 * integers.element_size(); left > bits; left -= bits) {
    digits.push_back(take_digit(rest, bits).to(at::kDouble));
    if (can_look && !rest.any().item<bool>()) return digits;
  }
  digits.push_back(rest.to(at::kDouble));
  return digits;
}

}  // namespace

at::Tensor convolve_integers(const at::Tensor& x, const at::Tensor& y, std::string_view mode,
                             at::OptionalIntArrayRef dims) {
  const auto convolve = [&](const at::Tensor& a, const at::Tensor& b) {
    const Arrangement arrangement(a, b, mode, dims, "fp64");
    return arrangement.restored_result(dispatch_bank(arrangement.bank()));
  };
  // The error is under 2^-47 times the product of the operands' norms.
  const Arrangement whole(x, y, mode, dims, "fp64");
  c10::SymInt pairs = 1;
  for (int64_t dim = 2; dim < whole.bank().signal.dim(); ++dim)
    pairs *= whole.bank().signal.sym_size(dim) * whole.bank().filters.sym_size(dim);
  const int bits = pairs <= int64_t{1} << 26 ? 16 : pairs <= int64_t{1} << 46 ? 11 : 7;

  const std::vector<at::Tensor> left = digits_of(x, bits);
  const std::vector<at::Tensor> right = digits_of(y, bits);
  at::Tensor total = convolve(left[0], right[0]).round();
  const int64_t places = std::ssize(left) + std::ssize(right) - 1;
  if (places == 1) return total;
  // Long multiplication. Once they are carried the digits cannot cancel, so a double can add them.
  at::Tensor carry = total.to(at::kLong);
  total = take_digit(carry, bits).to(at::kDouble);
  for (int place = 1; place < places; ++place) {
    for (int64_t i = 0; i < std::ssize(left); ++i) {
      if (i <= place && place - i < std::ssize(right))
        carry = carry.add(convolve(left[i], right[place - i]).round().to(at::kLong));
    }
    const at::Tensor digit = place + 1 < places ? take_digit(carry, bits) : carry;
    total = total.add(digit.to(at::kDouble), std::ldexp(1.0, bits * place));
  }
  return total;
}

}  // namespace halfwave::signals

// Exact convolution of integers. They are cut into digits so short that an fp64 transform's error
// stays under a half, and the digits' results are rounded and added as integers.
#include <ATen/ops/where.h>

#include "ops/src/signals/arrangement.h"
#include "ops/src/tracking.h"

namespace halfwave::signals {
namespace {

// Of either sign, so that a small negative number has few. A CPU can tell when the rest are zeros.
std::vector<at::Tensor> digits_of(const at::Tensor& integers, int bits) {
  const int64_t half = int64_t{1} << (bits - 1);
  const int64_t all_bits = 8 * integers.element_size();
  if (all_bits <= bits) return {integers.to(at::kDouble)};
  const bool can_look = integers.is_cpu() && is_plain(integers);
  std::vector<at::Tensor> digits;
  at::Tensor rest = integers.to(at::kLong);
  for (int done = 0; done <= std::min<int64_t>(all_bits, 63); done += bits) {
    const at::Tensor digit = rest.add(half).bitwise_and(2 * half - 1).sub(half);
    digits.push_back(digit.to(at::kDouble));
    rest = rest.sub(digit).bitwise_right_shift(bits);
    if (can_look && !rest.any().item<bool>()) break;
  }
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
  at::Tensor total = convolve(left[0], right[0]).round().to(at::kLong);
  if (left.size() + right.size() == 2) return total.to(at::kDouble);
  for (int64_t i = 0; i < std::ssize(left); ++i) {
    for (int64_t j = i == 0 ? 1 : 0; j < std::ssize(right) && bits * (i + j) < 64; ++j) {
      total = total.add(
          convolve(left[i], right[j]).round().to(at::kLong).bitwise_left_shift(bits * (i + j)));
    }
  }
  // The sum wraps around at 2^63.
  const at::Tensor rough = convolve(x.to(at::kDouble), y.to(at::kDouble));
  return at::where(rough.abs().lt(0x1p62), total.to(at::kDouble), rough);
}

}  // namespace halfwave::signals

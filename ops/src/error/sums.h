// How the errors of planes add up over channels, items and tiles.
#pragma once

#include <ATen/ops/einsum.h>

#include <cmath>
#include <limits>

#include "kernels/core/planning/chunks.h"
#include "ops/src/error/factors.h"

namespace halfwave {

// [items, groups, j] with [groups, i, j] gives [items, groups * i].
inline at::Tensor over_channels(const at::Tensor& signal, const at::Tensor& filters) {
  return at::einsum("bgj,gij->bgi", {signal, filters}).flatten(1);
}

// [items, groups, in] with [items, groups, out] gives [groups * out, in].
inline at::Tensor over_items(const at::Tensor& input, const at::Tensor& gradient) {
  return at::einsum("bgi,bgo->goi", {input, gradient}).flatten(0, 1);
}

// The root of a sum of squared products, without squaring anything large.
template <class Sum>
at::Tensor in_quadrature(Sum sum, const at::Tensor& a, const at::Tensor& b) {
  const at::Tensor unit_a = a.nan_to_num(0, 0).max().clamp_min(kFp64.smallest_normal());
  const at::Tensor unit_b = b.nan_to_num(0, 0).max().clamp_min(kFp64.smallest_normal());
  return sum(a.div(unit_a).square(), b.div(unit_b).square()).sqrt().mul(unit_a.mul(unit_b));
}

// Tiles make disjoint samples of a result.
inline at::Tensor over_tiles(const Tiles& tiles, const at::Tensor& norms) {
  return plane_norms(norms.unflatten(0, {tiles.all().count, -1}).movedim(0, -1));
}

// A padded gradient of norm up to `size`, with this error, is stored unscaled and then folded.
inline at::Tensor after_folding(const Tiles& tiles, const at::Tensor& error,
                                const at::Tensor& size) {
  const Problem& whole = tiles.whole();
  const Format format = tiles.job().unscaled_format();
  const double gain = ifft_gain(whole, Role::kInput) / ifft_gain(tiles.job().problem, Role::kInput);
  double samples = 1;
  for (int i = 0; i < whole.rank; ++i) {
    samples *= static_cast<double>(tiles.length(i, Role::kInput));
  }
  const at::Tensor stored = error.add(std::sqrt(samples) * format.smallest_subnormal());
  const at::Tensor computed = size.add(stored).mul(gain);
  const double sums = std::expm1((gain * gain + 2) * format.unit_roundoff());
  return stored.mul(gain)
      .add(computed, sums)
      .masked_fill(computed.mul(1 + sums).gt(format.largest()),
                   std::numeric_limits<double>::infinity());
}

}  // namespace halfwave

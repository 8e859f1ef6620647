// A product with a triangular matrix. torch's convolution would not do: it is free to use a
// transform, or to multiply a later NaN by a padding zero.
#include "ops/src/sequences/strict.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>

#include <algorithm>
#include <vector>

#include "ops/src/engines/common/numerics.h"
#include "ops/src/sequences/call.h"

namespace halfwave::sequences {

at::Tensor convolve_within_blocks(const at::Tensor& blocks, const at::Tensor& taps, int64_t first) {
  constexpr int64_t kMatrixEntriesAtOnce = int64_t{1} << 24;
  const int64_t size = blocks.size(2);
  const int64_t filters_at_once = std::max<int64_t>(kMatrixEntriesAtOnce / (size * size), 1);
  // Row t holds the taps t, t - 1, ..., 0 and then zeros, once it is flipped.
  const at::Tensor rows = at::constant_pad_nd(with_length(taps, size), {size - 1, 0})
                              .unfold(1, size, 1)
                              .slice(1, first);

  // The matrix's zeros must meet only finite values.
  const at::Tensor finite = blocks.nan_to_num(0, 0, 0);
  std::vector<at::Tensor> sums;
  for (int64_t filter = 0; filter < taps.size(0); filter += filters_at_once) {
    const auto own = [&](const at::Tensor& all) {
      return all.slice(0, filter, filter + filters_at_once);
    };
    sums.push_back(exact_matmul(own(finite), own(rows).flip(2).transpose(1, 2)));
  }

  // NaN from the first value that is not finite. Before it +0, which also clears the sign that a
  // later sample can give to a sum of zeros.
  const at::Tensor values = blocks.detach();
  const at::Tensor lost = values.sub(values).cumsum_(2).slice(2, first);
  return (sums.size() == 1 ? sums[0] : at::cat(sums)).add_(lost);
}

}  // namespace halfwave::sequences

// Launches the FFT's passes.
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/view_as_real.h>

#include "kernels/fft/plan.h"
#include "ops/src/fft/route.h"
#include "ops/src/gpu.h"

namespace halfwave::fft {

at::Tensor on_tensor_cores(const at::Tensor& input, const Request& request,
                           std::span<const FftPass> passes) {
  at::Tensor source = input.contiguous();
  if (reinterpret_cast<uintptr_t>(source.const_data_ptr()) % 16 != 0) source = source.clone();
  const int64_t points = input.size(-1) * (request.axes == 2 ? input.size(-2) : 1);
  // Only fp32 samples can lie outside the range of their operands.
  at::Tensor peaks;
  if (passes.front().source == Scalar::kFp32 && passes.front().operand == Scalar::kFp16)
    peaks = at::linalg_vector_norm(at::view_as_real(source).view({-1, 2 * points}), INFINITY, 1);

  FftGains gains(request.scale(points), !peaks.defined());
  for (const FftPass& pass : passes) {
    const bool in_place = !source.is_same(input) && pass.later == 1 &&
                          scalar_bytes(pass.source) == scalar_bytes(pass.result);
    // bf16 pairs between passes are held in complex32 too.
    const at::ScalarType dtype =
        pass.result == Scalar::kFp32 ? at::kComplexFloat : at::kComplexHalf;
    const at::Tensor result = in_place ? source : input.new_empty(input.sizes(), dtype);
    const int64_t item = int64_t{pass.points()} * pass.columns_an_item();
    FftArguments arguments{.source = source.const_data_ptr(),
                           .result = result.data_ptr(),
                           .peaks = peaks.defined() ? peaks.const_data_ptr<float>() : nullptr,
                           .items = input.numel() / item,
                           .items_a_peak = points / item,
                           .inverse = request.inverse};
    gains.set(arguments, pass, &pass == &passes.back());
    gpu::launch(fft_call(pass, arguments.items), &arguments, input.device());
    source = result;
  }
  return source;
}

}  // namespace halfwave::fft

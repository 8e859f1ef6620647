// Transforms of real rows: by our passes where they serve, and else by the vendor's FFT, or in a
// narrow precision by the complex transform.
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/real.h>
#include <c10/util/accumulate.h>

#include "kernels/core/lru_cache.h"
#include "kernels/passes/real_fft.h"
#include "ops/src/fallback.h"
#include "ops/src/fft/route.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"
#include "ops/src/rehearsal.h"

namespace halfwave::fft {
namespace {

using Found = std::optional<passes::RealPlan>;

// Integers become floats.
at::ScalarType source_dtype(const at::Tensor& input, bool inverse) {
  if (inverse) return result_dtype(input);
  return c10::isReducedFloatingType(input.scalar_type()) && input.element_size() == 2
             ? input.scalar_type()
             : c10::toRealValueType(result_dtype(input));
}

at::ScalarType target_dtype(const at::Tensor& input, bool inverse) {
  return inverse ? c10::toRealValueType(result_dtype(input)) : result_dtype(input);
}

std::shared_ptr<const Found> find_passes(const at::Tensor& input, const Request& request,
                                         RealRows rows) {
  const Format precision = request.precision.value_or(kFp32);
  std::vector<int64_t> sizes = request.sizes(input).vec();
  const int64_t items = input.numel() / c10::multiply_integers(sizes);
  if (result_dtype(input) == at::kComplexDouble || (precision != kFp32 && !is_16_bit(precision)) ||
      items > 1 << 30)
    return std::make_shared<Found>();
  sizes.back() = rows.length;
  const auto element = [](at::ScalarType dtype) {
    return scalar_of(format_of(c10::toRealValueType(dtype)));
  };
  const passes::RealFft fft{.operand = scalar_of(precision),
                            .source = element(source_dtype(input, request.inverse)),
                            .result = element(target_dtype(input, request.inverse)),
                            .inverse = request.inverse,
                            .scale = request.scale(c10::multiply_integers(sizes)),
                            .doubled = !rows.adjoint     ? 1
                                       : request.inverse ? 0.5F
                                                         : 2};
  const Device device = gpu::describe(input.device());
  static LruCache<std::tuple<passes::RealFft, std::vector<int64_t>, Device>, Found> plans(1024);
  return plans.get({fft, sizes, device}, /*pin=*/false, [&] {
    return std::make_shared<Found>(passes::plan_real_fft(fft, sizes, device));
  });
}

at::Tensor by_passes(const at::Tensor& input, const Request& request, int64_t length,
                     const passes::RealPlan& plan) {
  at::Tensor source = input.to(source_dtype(input, request.inverse)).contiguous();
  if (reinterpret_cast<uintptr_t>(source.const_data_ptr()) % 8 != 0) source = source.clone();
  at::DimVector sizes(input.sizes());
  sizes.back() = request.inverse ? length : length / 2 + 1;
  at::Tensor result = input.new_empty(sizes, target_dtype(input, request.inverse));
  const int64_t items = input.numel() / c10::multiply_integers(request.sizes(input));
  const at::Tensor workspace = input.new_empty(plan.workspace(items), at::kByte);
  passes::run_real_fft(plan, source.const_data_ptr(), result.data_ptr(), items,
                       static_cast<std::byte*>(workspace.data_ptr()), gpu::describe(input.device()),
                       gpu::launcher(input.device()));
  return result;
}

at::Tensor by_complex(const at::Tensor& input, const Request& request, RealRows rows) {
  if (!request.inverse) {
    const at::Tensor half = complex_transform(input, request).narrow(-1, 0, rows.length / 2 + 1);
    if (rows.adjoint) doubled_columns(half, rows.length).mul_(2);
    return half;
  }
  // Halving the others keeps the loudest of them in range.
  const at::Tensor whole =
      at::constant_pad_nd(input.mul(rows.adjoint ? 1 : 0.5), {0, rows.length - input.size(-1)});
  if (!rows.adjoint) doubled_columns(whole, rows.length).copy_(doubled_columns(input, rows.length));
  return at::real(complex_transform(whole, request)).mul(rows.adjoint ? 1 : 2);
}

}  // namespace

at::Tensor real_transform(const at::Tensor& input, const Request& request, RealRows rows) {
  if (gpu::serves(input.device())) {
    try {
      if (const auto found = find_passes(input, request, rows); *found)
        return with_all_kernels([&] { return by_passes(input, request, rows.length, **found); });
    } catch (const KernelError& error) {
      warn_of_fallback(error);
    }
  }
  const bool doubles = result_dtype(input) == at::kComplexDouble;
  const at::ScalarType wide =
      doubles || request.precision == kFp64 ? at::kComplexDouble : at::kComplexFloat;
  const at::Tensor result =
      request.rounds() || (doubles && request.precision == kFp32)
          ? by_complex(input.to(wide), request, rows)
          : by_vendor(input.to(request.inverse ? wide : c10::toRealValueType(wide)), request, rows);
  return result.to(target_dtype(input, request.inverse)).contiguous();
}

Explanation explain_real(const at::Tensor& input, const Request& request) {
  const auto found = find_passes(input, request, {input.size(-1)});
  if (!*found) return explain_complex(input, request.sizes(input), request.precision);
  const std::vector<passes::PassShape>& all = (*found)->passes;
  Explanation explanation{
      all.size() == 1 ? "fused" : "staged", request.precision.value_or(kFp32).name(), {}};
  for (const passes::PassShape& pass : all) {
    std::vector<int64_t>& radices = explanation.radices.emplace_back();
    for (int axis = passes::kColumns; axis > 0; --axis) {
      for (int i = 0; i < pass.dimension[axis].stages; ++i)
        radices.push_back(pass.dimension[axis].stage[i].radix);
    }
  }
  return explanation;
}

}  // namespace halfwave::fft

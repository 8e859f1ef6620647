#include "ops/src/signals/fused.h"

#include <ATen/ops/complex.h>
#include <ATen/ops/constant_pad_nd.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>

#include "kernels/bank/launch.h"
#include "ops/src/fallback.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"

namespace halfwave::signals {
namespace {

// Their spectra take 8.5 MB.
constexpr int64_t kFiltersAtOnce = 1024;

std::optional<Scalar> bank_operand(const Bank& bank) {
  const Format automatic = bank.part_dtype() == at::kFloat ? kFp32 : kFp16;
  const Format format = parse_format(bank.precision).value_or(automatic);
  if (format != kFp32 && format != kFp16 && format != kBf16) return std::nullopt;
  return operand_of(format);
}

// [lines, length, parts] in fp32.
at::Tensor widened(const at::Tensor& numbers) {
  return parts_of(numbers).flatten(0, 1).to(at::kFloat).contiguous();
}

BankLines lines_of(const at::Tensor& parts) {
  return {parts.const_data_ptr<float>(), parts.size(0), parts.size(1),
          static_cast<int>(parts.size(2))};
}

}  // namespace

std::optional<BankShape> fused_shape(const Bank& bank) {
  const Device device = gpu::describe(bank.signal.device());
  const std::optional<Scalar> operand = bank_operand(bank);
  const bool simulated = !device.has_tensor_cores();
  if (simulated && (!parse_format(bank.precision) || operand == Scalar::kSplit))
    return std::nullopt;
  if (!operand || bank.part_dtype() == at::kDouble || bank.rank() != 1 ||
      bank.filters.size(0) != 1 || bank.filters.size(2) > BankShape::kMostTaps) {
    return std::nullopt;
  }
  // One real filter is a depthwise convolution, which the line kernels are tuned for.
  if (bank.real() && !bank.power && bank.filters.size(1) == 1) return std::nullopt;
  const BankShape shape =
      fitted({*operand, scalar_of(format_of(bank.part_dtype())), bank.real(), bank.power},
             simulated ? kH100 : device);
  const at::Device place = bank.signal.device();
  if (!simulated && gpu::serves(place) &&
      !(can_launch(filter_spectra_call({}), place) && can_launch(bank_call(shape, {}), place))) {
    return std::nullopt;
  }
  return shape;
}

BankArguments fused_geometry(const Bank& bank) {
  const int64_t outputs = bank.outputs(0).expect_int();
  return {.taps = static_cast<int>(bank.filters.size(2)),
          .item_stride = bank.filters.size(1) * outputs,
          .first = bank.first(0).expect_int(),
          .outputs = outputs};
}

at::Tensor windows_of(const Bank& bank, BankShape shape) {
  const BankArguments geometry = fused_geometry(bank);
  const int64_t before = geometry.taps - 1 - geometry.first;
  const int64_t span = geometry.item_windows(shape) * geometry.window_outputs(shape) -
                       geometry.step() + BankShape::kPoints;
  const at::Tensor signal =
      bank.signal.squeeze(1).to(shape.real ? at::kDouble : at::kComplexDouble);
  at::Tensor runs = at::constant_pad_nd(signal, {before, span - before - signal.size(1)})
                        .unfold(1, BankShape::kPoints, geometry.step());
  if (!shape.real) return runs;
  return at::complex(runs.slice(1, 0, std::nullopt, 2), runs.slice(1, 1, std::nullopt, 2));
}

void run_fused(const Bank& bank, BankShape shape, const at::Tensor& result) {
  const at::Device device = result.device();
  if (!gpu::describe(device).has_tensor_cores()) return simulate_fused(bank, shape, result);
  const c10::DeviceGuard guard(device);
  const at::Tensor signal = widened(bank.signal);
  const at::Tensor filters = widened(bank.filters);
  const int64_t count = filters.size(0);
  const at::Tensor memory =
      signal.new_empty({std::min(count, kFiltersAtOnce), sizeof(FilterSpectrum)}, at::kByte);
  auto* const spectra = static_cast<FilterSpectrum*>(memory.data_ptr());

  BankArguments arguments = fused_geometry(bank);
  arguments.signal = lines_of(signal);
  arguments.spectra = spectra;
  for (int64_t first = 0; first < count; first += kFiltersAtOnce) {
    const FilterArguments some{lines_of(filters.slice(0, first, first + kFiltersAtOnce)), spectra};
    gpu::launch(filter_spectra_call(some), &some, device);
    arguments.filters = static_cast<int>(some.filters.count);
    arguments.result = result.select(2, first).data_ptr();
    arguments.blocks = bank_blocks(shape, arguments, gpu::describe(device));
    gpu::launch(bank_call(shape, arguments), &arguments, device);
  }
}

}  // namespace halfwave::signals

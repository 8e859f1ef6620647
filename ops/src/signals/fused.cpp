#include "ops/src/signals/fused.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/constant_pad_nd.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <numbers>

#include "kernels/bank/launch.h"
#include "ops/src/engines/repair.h"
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

// Each filter is a group of a real convolution, whose channels are a number's parts. All groups
// read the same signal.
void repair_bank(const Bank& bank, BankShape shape, const at::Tensor& signal,
                 const at::Tensor& filters, const at::Tensor& levels, const at::Tensor& result) {
  const BankArguments geometry = fused_geometry(bank);
  const int64_t taps = geometry.taps;
  const int64_t parts = shape.real ? 1 : 2;
  const int64_t made = shape.power ? 1 : parts;
  const int64_t before = taps - 1 - geometry.first;
  const Axis axis{.size = signal.size(1),
                  .taps = taps,
                  .before = before,
                  .after = geometry.outputs + taps - 1 - before - signal.size(1)};
  const Job job{{signal.size(0),
                 filters.size(0),
                 signal.size(2),
                 made,
                 1,
                 {axis},
                 format_of(bank.part_dtype())},
                parse_request(kAutoForSignals, "fused"),
                gpu::describe(signal.device()),
                Engine::kFused,
                shape.operand == Scalar::kSplit ? kFp32 : kFp16};

  // A tap a + ib is the matrix [[a, -b], [b, a]], whose rows overlap in (-b, a, b).
  const at::Tensor both = at::constant_pad_nd(filters, {0, 2 - filters.size(2)});
  const at::Tensor matrices = at::cat({both.narrow(2, 1, 1).neg(), both}, 2);
  SumTask task = direct_sum(job.problem, Role::kOutput, {});
  task.may_use_tensor_cores = false;
  DirectSum& sum = task.sum;
  sum.multiplies_padding = false;
  sum.parts = static_cast<int>(parts);
  sum.source.values = {
      signal.data_ptr(), signal.size(1) * signal.size(2), 0, 1, {0, 0, signal.size(2)}};
  sum.filters.values = {matrices.data_ptr<float>() + 3 * taps - 2, -1, 3 * taps, 1, {0, 0, -3}};
  sum.result.values = {result.data_ptr(),
                       geometry.item_stride * made,
                       geometry.outputs * made,
                       made - 1,
                       {0, 0, made}};
  task.format.result = shape.result;
  task.format.power = shape.power;

  NoiseModel model{.margins = margins_of(job, Role::kOutput, 2 * BankShape::kPoints)};
  model.axes[2] = {Window{.step = geometry.window_outputs(shape)},
                   static_cast<int>(levels.size(2))};
  // A power has twice the relative error of a magnitude, which has the noise of both parts.
  for (float* margin : {&model.margins.block, &model.margins.sample})
    *margin *= shape.power ? 2 * std::numbers::sqrt2_v<float> : 1;
  repair(job, Role::kOutput, {levels, model}, task);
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
  const BankShape shape = fitted({*operand, scalar_of(format_of(bank.part_dtype())), bank.real(),
                                  bank.power, !parse_format(bank.precision)},
                                 simulated ? kH200 : device);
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
  // Each filter's are together, so that those of some filters are too.
  const at::Tensor levels =
      shape.levels ? signal.new_empty({count, signal.size(0), arguments.item_windows(shape), 3})
                   : at::Tensor();
  for (int64_t first = 0; first < count; first += kFiltersAtOnce) {
    const FilterArguments some{lines_of(filters.slice(0, first, first + kFiltersAtOnce)), spectra};
    gpu::launch(filter_spectra_call(some), &some, device);
    arguments.filters = static_cast<int>(some.filters.count);
    arguments.result = result.select(2, first).data_ptr();
    if (shape.levels) arguments.levels = static_cast<Levels<float>*>(levels[first].data_ptr());
    arguments.blocks = bank_blocks(shape, arguments, gpu::describe(device));
    gpu::launch(bank_call(shape, arguments), &arguments, device);
  }
  if (shape.levels) repair_bank(bank, shape, signal, filters, levels.transpose(0, 1), result);
}

}  // namespace halfwave::signals

#include "kernels/plane/launch.h"

#include "kernels/core/lru_cache.h"
#include "kernels/core/tables.h"
#include "kernels/plane/memory.h"

namespace halfwave {

HALFWAVE_MEMBERS(Axis, size, taps, stride, dilation, before, after, mode)
HALFWAVE_MEMBERS(PlaneExtent, rows, columns, vector)
HALFWAVE_MEMBERS(PlaneSide, extent, data, channels_last, deep, down, across, delay, every)
HALFWAVE_MEMBERS(PlanePass, backward, result, grad_taps, grad_bias, levels)
HALFWAVE_MEMBERS(TablesInRegisters, filter, across, down, up, back)
HALFWAVE_MEMBERS(Arrangement, warp_tiles, channels, channel_vector, workers, blocks, in_registers,
                 in_place)
HALFWAVE_MEMBERS(PlaneShape, pass, operand, source, result, input, taps, fft_rows, fft_columns,
                 depth_taps, steps, peak_exponent, same_tables, block)

namespace {

// Defines the SideTables of one tensor, for its FFT, its inverse FFT or both.
std::string side_tables(const PlaneKernel& kernel, const std::string& name, Role role,
                        const PlaneExtent& extent, bool fft, bool ifft) {
  const PlaneShape& shape = kernel.shape;
  const auto axis_matrix = [&](int axis, int fft_size) {
    return stage_matrix(kernel.axes[axis], {fft_size, 1, {fft_size / 2}}, role, 0);
  };
  const Matrix rows = axis_matrix(0, shape.fft_rows);
  const Matrix columns = axis_matrix(1, shape.fft_columns);
  const auto down = [&](int frequency, int row) {
    return row < rows.columns ? rows(frequency, row) : 0.0;
  };
  // A warp tile has 8 real parts, then their imaginary parts.
  const auto across = [&](int frequency, int slot) {
    const int column = extent.column_at(slot);
    const int interleaved = frequency / 16 * 16 + 2 * (frequency % 8) + frequency % 16 / 8;
    return column < columns.columns ? columns(interleaved, column) : 0.0;
  };
  const auto up = [&](int row, int frequency) { return down(frequency, row); };
  const auto back = [&](int slot, int frequency) { return across(frequency, slot); };

  const Scalar scalar = role == Role::kTaps ? Scalar::kSplit : shape.operand;
  std::string text;
  std::string pointers;
  const auto table = [&](bool used, const char* kind, int height, int width, int rows_at_once,
                         const auto& entry) {
    text +=
        table_text(name + kind, fragments(used ? height : 0, width, rows_at_once, scalar, entry));
    pointers += name + kind + ", ";
  };
  table(fft, "_across", shape.fft_columns, extent.columns, 16, across);
  table(fft, "_down", shape.fft_rows, extent.rows, 8, down);
  table(ifft, "_up", extent.rows, shape.fft_rows, 16, up);
  table(ifft, "_back", extent.columns, shape.fft_columns, 8, back);
  return text + "#define " + name + "_tables {" + pointers + "}\n";
}

std::string all_tables(const PlaneKernel& kernel) {
  const PlaneShape& shape = kernel.shape;
  const PlanePass pass = shape.pass;
  const Role source = pass.backward ? Role::kOutput : Role::kInput;
  const Role result = pass.backward ? Role::kInput : Role::kOutput;
  const bool own_tables = pass.grad_taps && !shape.same_tables;
  return side_tables(kernel, "source", source, shape.source.extent, true, false) +
         side_tables(kernel, "result", result, shape.result.extent, false, pass.result) +
         side_tables(kernel, "input", Role::kInput, shape.input.extent, own_tables, false) +
         side_tables(kernel, "taps", Role::kTaps, shape.taps.extent, pass.result, pass.grad_taps);
}

// Filters [channels, 1, ...], as one item.
PlaneBatch batch_of_filters(const TensorView& filters) {
  PlaneBatch batch = batch_of(filters);
  std::swap(batch.item_stride, batch.channel_stride);
  return batch;
}

struct Prepared {
  PlaneArguments arguments;  // All but the tensors.
  KernelCall call;
};

std::shared_ptr<const Prepared> prepare(const Job& job, const plane::Plan& plan,
                                        const plane::Operands& operands) {
  constexpr int64_t kCachedLaunches = 2048;
  static LruCache<std::tuple<int, std::array<bool, 6>, Problem, Format, Device>, Prepared> launches(
      kCachedLaunches);
  const PlanePass pass{operands.backward, bool{operands.result}, bool{operands.grad_taps},
                       bool{operands.grad_bias},
                       job.checked() && (operands.result || operands.grad_taps)};
  const Role made = !pass.backward ? Role::kOutput : pass.result ? Role::kInput : Role::kTaps;
  const Tiling& tiling = plan.tilings.making(made);
  // A gradient that is to be folded has a layout of its own, which the planner knows.
  const bool folds = made == Role::kInput && folds_gradient(job.problem, tiling);
  int alignment = 16;
  for (const TensorView& tensor :
       {operands.source, operands.input, folds ? TensorView{} : operands.result})
    alignment = lesser(alignment, tensor.alignment(job.problem.channels_last));
  return launches.get(
      {alignment,
       {pass.backward, pass.result, pass.grad_taps, pass.grad_bias, pass.levels,
        job.request.fixed_sizes},
       job.problem,
       job.precision,
       job.device},
      /*pin=*/false, [&] {
        PlaneLaunch launch =
            plan_plane({job.problem, job.precision, pass, job.device, alignment}, tiling).value();
        launch.arguments.terms =
            launch.arguments.tiles + launch.arguments.slices * launch.kernel.shape.group_warps();
        return std::make_shared<Prepared>(Prepared{launch.arguments, plane_call(launch)});
      });
}

}  // namespace

PlaneBatch batch_of(const TensorView& tensor) {
  if (!tensor) return {};
  const auto [planes, rows, columns] = tensor.sizes;
  return {.data = tensor.data,
          .item_stride = tensor.item_stride,
          .channel_stride = tensor.channel_stride,
          .plane_stride = tensor.strides[0],
          .row_stride = static_cast<int>(tensor.strides[1]),
          .column_stride = static_cast<int>(tensor.strides[2]),
          .planes = static_cast<int>(planes),
          .rows = static_cast<int>(rows),
          .columns = static_cast<int>(columns)};
}

KernelCall plane_call(const PlaneLaunch& launch) {
  const PlaneKernel& kernel = launch.kernel;
  const PlaneShape& shape = kernel.shape;
  return {.name = shape.pass.backward ? "halfwave_plane_backward" : "halfwave_plane_forward",
          .header = "kernels/plane/kernel.cuh",
          .arguments_type = "PlaneArguments",
          .body =
              "PlaneConvolution<kShape>(arguments, "
              "{source_tables, result_tables, input_tables, taps_tables}).run()",
          .shape_type = "PlaneShape",
          .shape = fields(shape),
          .key = fields(kernel.axes[0], kernel.axes[1]),
          .tables = [kernel] { return all_tables(kernel); },
          .threads = shape.threads(),
          .blocks_per_multiprocessor = shape.block.blocks_per_multiprocessor,
          .shared_bytes = PlaneMemory(shape).bytes,
          .starts_early = shape.starts_early(),
          .blocks = launch.blocks()};
}

plane::Parts plane::parts_of(const Job& job, const Plan& plan, const Operands& operands) {
  const auto prepared = prepare(job, plan, operands);
  return {prepared->arguments.slices, prepared->arguments.terms};
}

void plane::launch(const Job& job, const Plan& plan, const Operands& operands,
                   const Launcher& launcher) {
  const auto prepared = prepare(job, plan, operands);
  PlaneArguments arguments = prepared->arguments;
  arguments.source = batch_of(operands.source);
  arguments.result = batch_of(operands.result);
  arguments.input = batch_of(operands.input);
  arguments.taps = batch_of_filters(operands.taps);
  arguments.bias = operands.bias.data;
  arguments.grad_taps = batch_of_filters(operands.grad_taps);
  arguments.grad_bias.data = operands.grad_bias.data;
  arguments.levels = operands.levels;
  arguments.taps_levels = operands.taps_levels;
  if (operands.parts != nullptr) {
    const int64_t taps = operands.grad_taps.items * operands.grad_taps.plane_size();
    arguments.grad_taps.data = operands.parts;
    arguments.grad_bias.data = operands.parts + taps;
    arguments.grad_taps.item_stride = arguments.grad_bias.item_stride =
        taps + operands.grad_bias.channels;
  }
  launcher(prepared->call, &arguments);
}

}  // namespace halfwave

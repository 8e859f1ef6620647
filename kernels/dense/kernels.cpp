#include "kernels/dense/launch.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace halfwave {

namespace {

// The most columns that are all inside a tensor or all outside, and aligned.
int column_vector(const DenseTask& task, Role role, Scalar data) {
  const Axis& axis = task.problem.axes().back();
  const AxisTiles& tiles = task.pass.tiling.axes[task.problem.rank - 1];
  const int64_t widest = std::gcd(axis.length(role), 16 / scalar_bytes(data));
  if (role == Role::kTaps) return static_cast<int>(widest);
  const Window& window = tiles.window(role);
  if (window.pitch > 1 || (role == Role::kInput && axis.repeats_samples())) return 1;
  return static_cast<int>(std::gcd(widest, window.first | window.step | window.count));
}

// The size, up to `most`, of the fewest equal parts.
int even_part(int64_t count, int most) {
  return static_cast<int>(divide_up(count, divide_up(count, most)));
}

}  // namespace

TransformKernel dense_transform(const DenseTask& task, DenseStep step, Role role,
                                bool channels_last) {
  const auto& [problem, pass, precision, device, checked] = task;
  DenseLayout layout(problem, pass, role);
  layout.rows.count = round_up(layout.rows.count, 8);
  layout.columns.count = round_up(layout.columns.count, 8);
  layout.mirrored |=
      step == DenseStep::kIfftFilter || (step == DenseStep::kFft && role != pass.source());
  DenseShape shape{
      .step = step,
      .operand = operand_of(precision),
      .data = writes_padded(task, step, role) ? Scalar::kFp32 : scalar_of(problem.dtype),
      .run = task.sums_few() && !pass.backward ? kLongRun : kProductRun,
      .fft_rows = pass.fft_rows,
      .fft_columns = pass.fft_columns,
      .rows = static_cast<int>(layout.rows.count),
      .columns = static_cast<int>(layout.columns.count),
      .spacing = layout.spacing,
      .repeats = step == DenseStep::kFft && role == Role::kInput &&
                 std::ranges::any_of(problem.axes(), &Axis::repeats_samples),
      .channels_last = channels_last,
      .terms = step == DenseStep::kIfftProducts ? static_cast<int>(task.summed())
               : step == DenseStep::kIfftFilter ? pass.slices
                                                : 0,
      .levels = checked};
  if (channels_last) {
    shape.vector = task.channels(role) % kQuad == 0 ? kQuad : 1;
  } else if (layout.spacing <= 1) {
    shape.vector = column_vector(task, role, shape.data);
  }

  constexpr int kWarps = 4;
  // In channels-last, 16 channels make whole sectors.
  const int wanted = std::max(kWarps / shape.warp_tiles(), channels_last ? 4 : 1);
  const int64_t channels = role == pass.source() ? task.summed() : pass.channels;
  const int room = device.shared_bytes_per_block / shape.shared_bytes();
  const int most = std::max(std::min({wanted, room, 16 / shape.warp_tiles()}), 1);
  shape.quads = even_part(divide_up(channels, kQuad), most);
  return {shape, layout};
}

ProductShape dense_product(const DenseTask& task, Product product) {
  const DensePass& pass = task.pass;
  ProductShape shape{.product = product, .operand = operand_of(task.precision)};
  if (task.problem.rank == 3) {
    const Axis& depth = pass.tiling.axes[0].tile;
    const auto numbers = [](auto... all) { return DenseDepth{static_cast<int>(all)...}; };
    shape.depth = numbers(depth.taps, depth.stride, depth.dilation, depth.before, depth.size,
                          depth.outputs());
  }
  const int64_t rows = shape.over_rows() ? task.summed() : pass.tiles * task.depth(pass.result());
  if (!shape.over_rows() && rows <= 16) shape.warp_row_blocks = rows <= 8 ? 1 : 2;
  shape.warps_across = pass.channels > int64_t{kQuad} * ProductShape::kWarpQuads ? 2 : 1;
  shape.channels = static_cast<int>(std::min<int64_t>(task.made(), kQuad));
  // A second warp shares the right matrix, unless it would mostly find no rows.
  shape.warps_down = 5 * round_up(rows, 32) > 4 * round_up(rows, 64) ? 2 : 1;
  constexpr int64_t kLongSum = 8192;
  const int64_t terms = shape.over_rows() ? pass.tiles * task.depth(Role::kOutput) / pass.slices
                                          : task.summed() * task.depth(Role::kTaps);
  shape.sums_outside = shape.parts() > 1 || terms > kLongSum;
  shape.reads_left_once = shape.depth.taps == 1 && pass.channels <= int64_t{kQuad} * shape.quads();
  return shape;
}

bool transforms_fit(const DenseTask& task) {
  const DenseShape widest{
      .step = DenseStep::kIfft,
      .operand = operand_of(task.precision),
      .data = task.pass.backward && std::ranges::any_of(task.problem.axes(), &Axis::repeats_samples)
                  ? Scalar::kFp32
                  : scalar_of(task.problem.dtype),
      .fft_rows = task.pass.fft_rows,
      .columns = task.pass.fft_columns};
  return widest.shared_bytes() <= task.device.shared_bytes_per_block;
}

int count_slices(const DenseTask& task) {
  constexpr int64_t kWarpsAMultiprocessor = 16;
  constexpr int64_t kLeastTerms = 256;
  constexpr int64_t kMostSlices = 8;
  const DensePass& pass = task.pass;
  const int64_t warps = pass.groups * pass.points() / 2 * task.depth(Role::kTaps) *
                        divide_up(task.summed(), 32) * divide_up(pass.channels, 32);
  const int64_t slices = std::min(kWarpsAMultiprocessor * task.device.multiprocessors / warps,
                                  pass.tiles * task.depth(Role::kOutput) / kLeastTerms);
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(slices, 1, kMostSlices)));
}

}  // namespace halfwave

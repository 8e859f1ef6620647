#include "kernels/dense/plan.h"

#include <numbers>

namespace halfwave {
namespace {

Matrix axis_matrix(const DenseLayout& layout, int fft_size, Placement placement) {
  const Axis axis{.taps = placement.count, .dilation = placement.step, .before = -placement.first};
  Matrix matrix = stage_matrix(axis, {fft_size, 1, {fft_size / 2}}, Role::kTaps, 0);
  const double scale = layout.taps ? 1 : std::sqrt(2.0 / fft_size);
  for (int row = 0; row < matrix.rows; ++row) {
    for (int column = 0; column < matrix.columns; ++column)
      matrix(row, column) *= layout.mirrored && row % 2 == 1 ? -scale : scale;
  }
  return matrix;
}

}  // namespace

DenseLayout::DenseLayout(const Problem& problem, const DensePass& pass, Role role)
    : fft_rows(pass.fft_rows),
      fft_columns(pass.fft_columns),
      columns(pass.tiling.axes[problem.rank - 1].tile.placement(role)),
      taps(role == Role::kTaps),
      mirrored(taps && !pass.backward) {
  if (problem.rank > 1) {
    rows = pass.tiling.axes[problem.rank - 2].tile.placement(role);
    return;
  }
  spacing = static_cast<int>(columns.step);
  rows = {0, 1, divide_up(columns.extent(), fft_columns)};
  columns = {columns.first, 1, fft_columns};
}

DenseMatrices::DenseMatrices(const DenseLayout& layout)
    : rows(axis_matrix(layout, layout.fft_rows, layout.rows)),
      columns(axis_matrix(layout, layout.fft_columns, layout.columns)) {
  if (layout.spacing == 0) return;
  const int64_t parts = int64_t{2} * layout.fft_rows * layout.fft_columns;
  const double unit = (layout.mirrored ? 2 : -2) * std::numbers::pi / static_cast<double>(parts);
  for (int k = 0; k < layout.fft_rows / 2; ++k) {
    for (int column = 0; column < layout.fft_columns; ++column) {
      const int64_t turns = (4 * k + 1 - layout.fft_rows) * (layout.columns.first + column);
      twiddles.push_back(std::polar(1.0, unit * static_cast<double>(turns % parts)));
    }
  }
}

}  // namespace halfwave

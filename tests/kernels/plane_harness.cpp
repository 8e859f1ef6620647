#include "tests/kernels/plane_harness.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "kernels/plan/plane_source.h"
#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/emulator/ptx.h"

// After the emulator's ptx.h, which stands in for the GPU's.
#include "kernels/cuda/device/plane_kernel.cuh"
#include "kernels/cuda/device/round_kernel.cuh"
#include "kernels/cuda/device/sum_kernel.cuh"

namespace halfwave {
namespace {

using Sizes = std::array<int64_t, 5>;  // Items, channels, planes, rows, columns.

int64_t count_of(const Sizes& sizes) {
  return sizes[0] * sizes[1] * sizes[2] * sizes[3] * sizes[4];
}

// In the kernel's own type, and indexed as if contiguous. It starts as NaNs.
class Tensor {
 public:
  Tensor(Format dtype, const Sizes& sizes, bool channels_last = false)
      : dtype_(dtype),
        sizes_(sizes),
        channels_last_(channels_last),
        bytes_(size() * dtype.bytes(), 0xff) {}

  [[nodiscard]] int64_t size() const { return count_of(sizes_); }

  double operator[](int64_t i) const {
    const auto load = dtype_ == kFp32   ? load_scalar<Scalar::kFp32>
                      : dtype_ == kFp16 ? load_scalar<Scalar::kFp16>
                                        : load_scalar<Scalar::kBf16>;
    const int64_t samples = sizes_[2] * sizes_[3] * sizes_[4];
    const int64_t plane = i / samples;
    const int64_t pixel = plane / sizes_[1] * samples + i % samples;
    return load(bytes_.data(), channels_last_ ? pixel * sizes_[1] + plane % sizes_[1] : i);
  }

  // The scale drifts by a factor of 64, so that tiles and planes differ in theirs.
  void fill_gaussian(std::mt19937& random, float scale) {
    const auto store = dtype_ == kFp32   ? store_scalar<Scalar::kFp32>
                       : dtype_ == kFp16 ? store_scalar<Scalar::kFp16>
                                         : store_scalar<Scalar::kBf16>;
    std::normal_distribution<float> gaussian(0, scale);
    for (int64_t i = 0; i < size(); ++i) {
      const float drift = std::exp2(3 * std::sin(static_cast<float>(i) / 700));
      store(bytes_.data(), i, gaussian(random) * drift);
    }
  }

  void clear() { std::ranges::fill(bytes_, 0); }

  PlaneBatch batch() {
    const auto [items, channels, planes, rows, columns] = sizes_;
    const int64_t pixel = channels_last_ ? channels : 1;
    return {.data = bytes_.data(),
            .item_stride = size() / items,
            .channel_stride = channels_last_ ? 1 : planes * rows * columns,
            .plane_stride = rows * columns * pixel,
            .row_stride = static_cast<int>(columns * pixel),
            .column_stride = static_cast<int>(pixel),
            .planes = static_cast<int>(planes),
            .rows = static_cast<int>(rows),
            .columns = static_cast<int>(columns)};
  }

  // Where this holds several slices of the result, their sum is compared.
  [[nodiscard]] double relative_error(const std::vector<double>& exact) const {
    double error = 0;
    double norm = 0;
    for (int64_t i = 0; i < std::ssize(exact); ++i) {
      double value = 0;
      for (int64_t at = i; at < size(); at += std::ssize(exact)) value += (*this)[at];
      error = std::hypot(error, value - exact[i]);
      norm = std::hypot(norm, exact[i]);
    }
    return error / norm;
  }

 private:
  Format dtype_;
  Sizes sizes_;
  bool channels_last_;
  std::vector<unsigned char> bytes_;
};

class Run {
 public:
  explicit Run(const PlaneCase& tested) : case_(tested) {
    std::mt19937 random(1);
    x_.fill_gaussian(random, tested.input_scale);
    w_.fill_gaussian(random, 1);
    dy_.fill_gaussian(random, 1);
    bias_.fill_gaussian(random, tested.input_scale);
    for (int64_t plane = 0; plane < problem_.batch * problem_.groups; ++plane) {
      convolve_directly(0, {plane, plane % problem_.groups, plane, plane});
    }
    for (int64_t i = 0; i < dy_.size(); ++i) {
      const int64_t channel = i / problem_.plane_size(Role::kOutput) % problem_.groups;
      y_[i] += bias_[channel];
      db_[channel] += dy_[i];
    }
  }

  void check_forward() {
    Tensor y(problem_.dtype, sizes(Role::kOutput), problem_.channels_last);
    PlaneArguments arguments;
    arguments.source = x_.batch();
    arguments.result = y.batch();
    arguments.bias = bias_.batch().data;
    launch(PlanePass::forward(), arguments);
    CHECK(y.relative_error(y_) < case_.limit);
  }

  void check_backward() {
    const bool folds = folds_gradient(problem_, tiling(true));
    const Format parts = case_.slices == 1 ? problem_.dtype : kFp32;
    Tensor dx(folds ? kFp32 : problem_.dtype, gradient_sizes(), problem_.channels_last && !folds);
    Tensor dw(parts, sizes(Role::kTaps, case_.slices));
    Tensor db(parts, {case_.slices, problem_.groups, 1, 1, 1});
    for (const AxisTiles& tiles : tiling(true).axes) {
      if (tiles.input.phases < tiles.input.pitch) dx.clear();
    }
    PlaneArguments arguments;
    arguments.source = dy_.batch();
    arguments.input = x_.batch();
    arguments.result = dx.batch();
    arguments.grad_taps = dw.batch();
    arguments.grad_bias = db.batch();
    launch(case_.backward, arguments);
    if (case_.backward.result) CHECK(dx.relative_error(dx_) < case_.limit);
    if (case_.backward.grad_taps) CHECK(dw.relative_error(dw_) < case_.limit);
    if (case_.backward.grad_bias) CHECK(db.relative_error(db_) < case_.limit);
  }

 private:
  [[nodiscard]] Sizes sizes(Role role, int64_t items = 0) const {
    Sizes sizes{items > 0 ? items : problem_.batch, problem_.groups, 1, 1, 1};
    for (int i = 0; i < problem_.rank; ++i)
      sizes[5 - problem_.rank + i] = problem_.axes()[i].length(role);
    return sizes;
  }

  [[nodiscard]] bool is_folded(int axis) const {
    return case_.cuts[axis].outputs > 0 && problem_.axes()[axis].repeats_samples();
  }

  [[nodiscard]] Sizes gradient_sizes() const {
    Sizes padded = sizes(Role::kInput);
    for (int i = 0; i < problem_.rank; ++i) {
      if (is_folded(i)) padded[5 - problem_.rank + i] = problem_.axes()[i].padded();
    }
    return padded;
  }

  [[nodiscard]] Tiling tiling(bool backward) const {
    Tiling tiling;
    for (int i = 0; i < problem_.rank; ++i) {
      Cut cut = case_.cuts[i];
      cut.backward = backward;
      const Axis& axis = problem_.axes()[i];
      tiling.axes[i] = cut.outputs > 0 ? cut_axis(axis, cut) : whole_axis(axis);
      if (i + 2 < problem_.rank) continue;
      const auto shortest = static_cast<int>(tiling.axes[i].tile.shortest_period());
      const int period = round_up(shortest, i + 1 < problem_.rank ? 8 : 16);
      tiling.periods[i] = {period, 1, {period / 2}};
    }
    return tiling;
  }

  void launch(PlanePass pass, PlaneArguments arguments) {
    const PlaneTask task{problem_, case_.precision, pass, kH100};
    PlaneLaunch planned = plan_plane(task, tiling(pass.backward)).value();
    PlaneShape& shape = planned.kernel.shape;
    shape.block = case_.block;
    if (shape.block.strips == 0) shape.block.strips = shape.period_across / 16;

    arguments.taps = w_.batch();
    arguments.tiles_deep = planned.arguments.tiles_deep;
    arguments.tiles_down = planned.arguments.tiles_down;
    arguments.tiles_across = planned.arguments.tiles_across;
    arguments.tiles = planned.arguments.tiles;
    arguments.channels = planned.arguments.channels;
    arguments.channel_groups = Divisor(divide_up(arguments.channels, shape.block.channels));
    arguments.slices = case_.slices;
    planned.arguments = arguments;
    emulator::launch(plane_source(planned.kernel), planned.blocks(), shape.threads(),
                     PlaneMemory(shape).bytes, &arguments);
  }

  // `at` has the flat indices, over the axes so far, of input, tap, output and input's gradient.
  void convolve_directly(int i, const std::array<int64_t, 4>& at) {
    if (i == problem_.rank) {
      y_[at[2]] += x_[at[0]] * w_[at[1]];
      dw_[at[1]] += x_[at[0]] * dy_[at[2]];
      dx_[at[3]] += dy_[at[2]] * w_[at[1]];
      return;
    }
    const Axis& axis = problem_.axes()[i];
    for (int64_t output = 0; output < axis.outputs(); ++output) {
      for (int64_t tap = 0; tap < axis.taps; ++tap) {
        const int64_t padded = output * axis.stride + tap * axis.dilation;
        const int64_t position = padded - axis.before;
        const int64_t input = axis.repeats_samples() ? axis.source(position) : position;
        if (input < 0 || input >= axis.size) continue;
        convolve_directly(
            i + 1,
            {at[0] * axis.size + input, at[1] * axis.taps + tap, at[2] * axis.outputs() + output,
             is_folded(i) ? at[3] * axis.padded() + padded : at[3] * axis.size + input});
      }
    }
  }

  const PlaneCase& case_;
  const Problem& problem_ = case_.problem;
  Tensor x_{problem_.dtype, sizes(Role::kInput), problem_.channels_last};
  Tensor w_{problem_.dtype, sizes(Role::kTaps, 1)};
  Tensor dy_{problem_.dtype, sizes(Role::kOutput), problem_.channels_last};
  Tensor bias_{problem_.dtype, {1, problem_.groups, 1, 1, 1}};
  std::vector<double> y_ = std::vector<double>(dy_.size());
  std::vector<double> dx_ = std::vector<double>(count_of(gradient_sizes()));
  std::vector<double> dw_ = std::vector<double>(w_.size());
  std::vector<double> db_ = std::vector<double>(bias_.size());
};

}  // namespace

void check_emulated(const PlaneCase& tested) {
  INFO(tested.name);
  Run run(tested);
  run.check_forward();
  run.check_backward();
}

}  // namespace halfwave

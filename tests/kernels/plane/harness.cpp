#include "tests/kernels/plane/harness.h"

#include <catch2/catch_test_macros.hpp>

#include "kernels/plane/launch.h"
#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/reference.h"

// After the emulator's ptx.h, which stands in for the GPU's.
#include "kernels/elementwise/round.cuh"
#include "kernels/elementwise/sum.cuh"

namespace halfwave {
namespace {

class Run {
 public:
  explicit Run(const PlaneCase& tested) : case_(tested) {}

  void check_forward() {
    HostTensor y(problem_.dtype, exact_.sizes(Role::kOutput), problem_.channels_last);
    PlaneArguments arguments;
    arguments.source = batch_of(exact_.x.view());
    arguments.result = batch_of(y.view());
    arguments.bias = batch_of(exact_.bias.view()).data;
    launch(PlanePass::forward(), arguments);
    CHECK(y.relative_error(exact_.y) < case_.limit);
  }

  void check_backward() {
    const bool folds = folds_gradient(problem_, tiling(true));
    const Format parts = case_.slices == 1 ? problem_.dtype : kFp32;
    HostTensor dx(folds ? kFp32 : problem_.dtype, exact_.gradient_sizes(),
                  problem_.channels_last && !folds);
    HostTensor dw(parts, exact_.sizes(Role::kTaps, case_.slices));
    HostTensor db(parts, {case_.slices, problem_.groups, 1, 1, 1});
    for (const AxisTiles& tiles : tiling(true).axes) {
      if (tiles.input.phases < tiles.input.pitch) dx.clear();
    }
    PlaneArguments arguments;
    arguments.source = batch_of(exact_.dy.view());
    arguments.input = batch_of(exact_.x.view());
    arguments.result = batch_of(dx.view());
    arguments.grad_taps = batch_of(dw.view());
    arguments.grad_bias = batch_of(db.view());
    launch(case_.backward, arguments);
    if (case_.backward.result) CHECK(dx.relative_error(exact_.dx) < case_.limit);
    if (case_.backward.grad_taps) CHECK(dw.relative_error(exact_.dw) < case_.limit);
    if (case_.backward.grad_bias) CHECK(db.relative_error(exact_.db) < case_.limit);
  }

 private:
  [[nodiscard]] bool is_folded(int axis) const {
    return case_.cuts[axis].outputs > 0 && problem_.all_axes[axis].repeats_samples();
  }

  [[nodiscard]] Tiling tiling(bool backward) const {
    Tiling tiling;
    for (int i = 0; i < problem_.rank; ++i) {
      Cut cut = case_.cuts[i];
      cut.backward = backward;
      const Axis& axis = problem_.axes()[i];
      tiling.axes[i] = cut.outputs > 0 ? cut_axis(axis, cut) : whole_axis(axis);
      if (i + 2 < problem_.rank) continue;
      const auto shortest = static_cast<int>(tiling.axes[i].tile.shortest_fft_size());
      const int fft_size = round_up(shortest, i + 1 < problem_.rank ? 8 : 16);
      tiling.fft_sizes[i] = {fft_size, 1, {fft_size / 2}};
    }
    return tiling;
  }

  void launch(PlanePass pass, PlaneArguments arguments) {
    const PlaneTask task{problem_, case_.precision, pass, kH200};
    PlaneLaunch planned = plan_plane(task, tiling(pass.backward)).value();
    PlaneShape& shape = planned.kernel.shape;
    shape.block = case_.block;
    if (shape.block.warp_tiles == 0) shape.block.warp_tiles = shape.fft_columns / 16;

    arguments.taps = batch_of(exact_.w.view());
    arguments.tiles_deep = planned.arguments.tiles_deep;
    arguments.tiles_down = planned.arguments.tiles_down;
    arguments.tiles_across = planned.arguments.tiles_across;
    arguments.tiles = planned.arguments.tiles;
    arguments.channels = planned.arguments.channels;
    arguments.channel_groups = Divisor(divide_up(arguments.channels, shape.block.channels));
    arguments.slices = case_.slices;
    planned.arguments = arguments;
    emulator::launch(plane_call(planned), &arguments);
  }

  const PlaneCase& case_;
  const Problem& problem_ = case_.problem;
  Reference exact_{problem_, {is_folded(0), is_folded(1), is_folded(2)}, case_.input_scale};
};

}  // namespace

void check_emulated(const PlaneCase& tested) {
  INFO(tested.name);
  Run run(tested);
  run.check_forward();
  run.check_backward();
}

}  // namespace halfwave

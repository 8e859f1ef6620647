#include "kernels/dense/launch.h"

namespace halfwave {
namespace {

int narrow(int64_t count) { return static_cast<int>(count); }

// Sets the strides of the spatial axes, and returns the next one's.
int64_t stack_axes(DensePlanes& planes, int64_t stride) {
  for (int axis = kMaxRank - 1; axis >= 0; --axis) {
    planes.strides[axis] = narrow(stride);
    stride *= planes.sizes[axis];
  }
  return stride;
}

void select(DensePlanes& planes, void* data, int value_bytes, DenseChunk chunk) {
  planes.data = static_cast<char*>(data) +
                value_bytes * (chunk.groups.first * planes.group_stride +
                               int64_t{chunk.channels.first} * planes.channel_stride);
  planes.channels = chunk.channels.count;
  planes.planes = Divisor(planes.cuts[0].window.count);
}

DenseSets with_alignment(DenseSets sets, Format dtype) {
  const int64_t bits = sets.outer_stride | sets.inner_stride | sets.run_stride | sets.length;
  sets.aligned = bits * dtype.bytes() % 16 == 0;
  return sets;
}

}  // namespace

DensePlanes signal_planes(const DenseTask& task, Role role, TensorView tensor, DenseChunk chunk,
                          bool padded) {
  const Problem& problem = task.problem;
  DensePlanes planes;
  for (int i = 0; i < problem.rank; ++i) {
    const Axis& axis = problem.axes()[i];
    const AxisTiles& tiles = task.pass.tiling.axes[i];
    const int slot = kMaxRank - problem.rank + i;
    AxisCut& cut = planes.cuts[slot];
    cut.window = tiles.window(role);
    planes.tiles[slot] = Divisor(tiles.count);
    planes.phases[slot] = Divisor(cut.window.phases);
    planes.sizes[slot] = narrow(axis.length(role));
    if (role != Role::kInput || !axis.repeats_samples()) continue;
    if (padded) {
      cut.window.first += narrow(axis.before);
      planes.sizes[slot] = narrow(axis.padded());
    } else {
      cut = {cut.window, axis.mode, narrow(axis.before), narrow(axis.after)};
    }
  }
  const int64_t all_channels = problem.groups * task.channels(role);
  const int64_t above = stack_axes(planes, tensor.channels_last() ? all_channels : 1);
  planes.channel_stride = tensor.channels_last() ? 1 : narrow(above);
  planes.item_stride = tensor.channels_last() ? above : above * all_channels;
  planes.group_stride = task.channels(role) * planes.channel_stride;
  planes.first_tile = chunk.tiles.first;
  select(planes, tensor.data, padded ? 4 : problem.dtype.bytes(), chunk);
  return planes;
}

DensePlanes filter_planes(const DenseTask& task, void* data, DenseChunk chunk) {
  const Problem& problem = task.problem;
  DensePlanes planes;
  for (int i = 0; i < problem.rank; ++i) {
    const int slot = kMaxRank - problem.rank + i;
    planes.sizes[slot] = planes.cuts[slot].window.count = narrow(problem.axes()[i].taps);
  }
  const int64_t by_input = stack_axes(planes, 1);
  const int64_t by_output = by_input * problem.group_inputs;
  planes.item_stride = task.pass.backward ? by_output : by_input;
  planes.channel_stride = narrow(task.pass.backward ? by_input : by_output);
  planes.group_stride = by_output * problem.group_outputs;
  select(planes, data, problem.dtype.bytes(), chunk);
  return planes;
}

DenseSets signal_sets(const DenseTask& task, Role role, TensorView tensor) {
  const Problem& problem = task.problem;
  const int64_t pixels = problem.plane_size(role);
  const int64_t values = task.channels(role) * pixels;
  const bool interleaved = tensor.channels_last() && problem.groups > 1;
  const int length = narrow(interleaved ? task.channels(role) : values);
  return with_alignment({.data = tensor.data,
                         .outer_stride = values * problem.groups,
                         .inner_stride = length,
                         .run_stride = length * problem.groups,
                         .inner = narrow(problem.groups),
                         .count = narrow(problem.batch * problem.groups),
                         .runs = narrow(interleaved ? pixels : 1),
                         .length = length,
                         .parts = peak_parts(problem, role)},
                        problem.dtype);
}

DenseSets filter_sets(const DenseTask& task, const void* data) {
  const Problem& problem = task.problem;
  const int64_t taps = problem.plane_size(Role::kTaps);
  const int64_t by_output = taps * problem.group_inputs;
  const int length = narrow(task.pass.backward ? taps : by_output);
  return with_alignment({.data = data,
                         .outer_stride = by_output * problem.group_outputs,
                         .inner_stride = length,
                         .run_stride = by_output,
                         .inner = narrow(task.made()),
                         .count = narrow(problem.groups * task.made()),
                         .runs = narrow(task.pass.backward ? problem.group_outputs : 1),
                         .length = length},
                        problem.dtype);
}

}  // namespace halfwave

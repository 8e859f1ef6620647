// Around an FFT library: scales a tensor's planes into whole periods, and takes them back.
#pragma once

#include "kernels/passes/view.cuh"

namespace halfwave::passes {

// Every position is written on the way in, and only the samples on the way out.
template <EmbedShape S, int Axis>
HW_INLINE int position_of(const Runs& runs, int index) {
  constexpr SideAxis kKind = S.side.axes[Axis];
  if constexpr (!S.stored) return index;
  const SideAxis& axis = runs.axes[Axis];
  const int position = axis.first + index * (kKind.step > 1 ? axis.step : 1);
  if constexpr (!kKind.wraps()) return position;
  return position + (position < 0 ? 1 : position >= axis.period ? -1 : 0) * axis.period;
}

template <EmbedShape S>
HW_INLINE void embed(const EmbedArguments& arguments) {
  using Real = RealOf<S.periods>;
  constexpr int kVector = S.side.vector;
  const Runs& all = arguments.runs;
  int index = ptx::block_index();
  const int part = arguments.parts.split(index);
  const Plane plane = arguments.planes.at(index);
  const View<S.side, Real, S.stored> view(arguments.side, arguments.planes, plane, true, &all);
  const PlaneArray& biases = arguments.side.bias;
  const Real bias = biases.data == nullptr ? 0 : load_scalar<S.side.element>(biases.at(plane), 0);

  Values<S.stored ? S.periods : S.side.element, kVector> runs[S.kRuns];
  Spot targets[S.kRuns];
  HW_UNROLL
  for (int i = 0; i < S.kRuns; ++i) {
    const int run = (part * S.kRuns + i) * S.kThreads + thread_in<S.kThreads>();
    const Position first = first_of_run<S.side>(all, lesser(run, all.count - 1));
    const int depth = position_of<S, 0>(all, first.depth);
    const int row = position_of<S, 1>(all, first.row);
    const int column = position_of<S, 2>(all, first.column);
    Spot sample = view.spot(depth, row, column);
    sample.exists &= run < all.count;
    const long long point = (depth * all.axes[1].period + row) * all.axes[2].period + column;
    const Spot period{arguments.periods.at(plane) + scalar_bytes(S.periods) * point,
                      run < all.count};
    runs[i].load_if(sample.exists, (S.stored ? period : sample).address);
    targets[i] = S.stored ? sample : period;
  }
  HW_UNROLL
  for (int i = 0; i < S.kRuns; ++i) {
    Real values[kVector];
    HW_UNROLL
    for (int v = 0; v < kVector; ++v) values[v] = view.multiplied(Real{runs[i].get(v)}) + bias;
    Values<S.stored ? S.side.element : S.periods, kVector>::of(values).store_if(targets[i].exists,
                                                                                targets[i].address);
  }
}

}  // namespace halfwave::passes

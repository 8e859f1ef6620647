// Around an FFT library: scales a tensor's planes into whole periods, and takes them back.
#pragma once

#include "kernels/passes/view.cuh"

namespace halfwave::passes {

template <EmbedShape S, int Axis>
HW_INLINE int position_of(int index) {
  constexpr SideAxis kAxis = S.side.axes[Axis];
  if constexpr (!S.stored) return index;
  const int position = kAxis.first + index * kAxis.step;
  return position + (position < 0 ? 1 : position >= kAxis.period ? -1 : 0) * kAxis.period;
}

template <EmbedShape S>
HW_INLINE void embed(const EmbedArguments& arguments) {
  using Real = RealOf<S.periods>;
  constexpr int kVector = S.side.vector;
  constexpr unsigned kParts = S.parts();
  constexpr unsigned kColumns = S.extent(2) / kVector;
  constexpr unsigned kRows = S.extent(1);
  constexpr unsigned kAll = S.runs();
  constexpr int kWidth = S.side.axes[2].period;
  constexpr int kHeight = S.side.axes[1].period;
  const Plane plane = arguments.planes.at(ptx::block_index() / kParts);
  const View<S.side, Real, S.stored> view(arguments.side, arguments.planes, plane);
  const PlaneArray& biases = arguments.side.bias;
  const Real bias = biases.data == nullptr ? 0 : load_scalar<S.side.element>(biases.at(plane), 0);

  Values<S.stored ? S.periods : S.side.element, kVector> runs[S.kRuns];
  Spot targets[S.kRuns];
  HW_UNROLL
  for (int i = 0; i < S.kRuns; ++i) {
    const unsigned run =
        (ptx::block_index() % kParts * S.kRuns + i) * S.kThreads + thread_in<S.kThreads>();
    const int depth = position_of<S, 0>(run / kColumns / kRows);
    const int row = position_of<S, 1>(run / kColumns % kRows);
    const int column = position_of<S, 2>(run % kColumns * kVector);
    Spot sample = view.spot(depth, row, column);
    sample.exists &= run < kAll;
    const Spot period{arguments.periods.at(plane) + 1LL * scalar_bytes(S.periods) *
                                                        ((depth * kHeight + row) * kWidth + column),
                      run < kAll};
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

// The sizes of planes, which give them their scales before the passes, and their levels after.
#pragma once

#include "kernels/core/levels.h"
#include "kernels/device/reduce.cuh"
#include "kernels/passes/view.cuh"

namespace halfwave::passes {

HW_INLINE int exponent_of(double value) {
  return static_cast<int>(__builtin_bit_cast(unsigned long long, value) >> 52 & 0x7ff) - 1023;
}

HW_INLINE double as_power_of_two(int exponent) {
  return __builtin_bit_cast(double, 1ULL * (lesser(greater(exponent, -1022), 1023) + 1023) << 52);
}

HW_INLINE void set_size(const MeasureArguments& arguments, Plane plane, Totals totals) {
  const double norm = ptx::square_root(totals.squares);
  const int exponent = exponent_of(arguments.by_sum ? totals.sum : norm) - arguments.top;
  *arguments.side.sizes.at<Size>(plane) = {norm, totals.sum, totals.peak, 0,
                                           norm == 0         ? kExponentOfZeros
                                           : is_finite(norm) ? exponent
                                                             : 0};
}

// A batch is summed in fp32, under the scale of its own peak.
template <MeasureShape S, class PlaneView>
HW_INLINE Totals measure_batch(const PlaneView& view, int batch) {
  constexpr int kVector = S.side.vector;
  constexpr int kLoads = S.loads();
  constexpr unsigned kColumns = S.side.axes[2].count / kVector;
  constexpr unsigned kRows = S.side.axes[1].count;
  Values<S.side.element, kVector> runs[kLoads];
  HW_UNROLL
  for (int i = 0; i < kLoads; ++i) {
    const unsigned run = (batch * kLoads + i) * S.threads + thread_in<S.threads>();
    const Spot spot =
        view.spot(run / kColumns / kRows, run / kColumns % kRows, run % kColumns * kVector);
    runs[i].load_if(spot.exists, spot.address);
  }
  float peak = 0;
  HW_UNROLL
  for (int i = 0; i < kLoads * kVector; ++i)
    peak = ptx::max_magnitude(peak, runs[i / kVector].get(i % kVector));
  const int exponent = lesser(scale_exponent(__builtin_bit_cast(Word, peak), 0), 126);
  float squares = 0;
  float sum = 0;
  HW_UNROLL
  for (int i = 0; i < kLoads * kVector; ++i) {
    const float value = runs[i / kVector].get(i % kVector) * power_of_two(-exponent);
    squares += value * value;
    sum += ptx::magnitude(value);
  }
  return {squares * as_power_of_two(2 * exponent), sum * as_power_of_two(exponent), peak};
}

// A block takes a part of a plane at a time.
template <MeasureShape S>
HW_INLINE void measure(const MeasureArguments& arguments) {
  constexpr int kBatches = S.batches();
  if (!arguments.selection.wants_any()) return;
  const int parts = arguments.parts.value;
  for (int job = ptx::block_index(); job < arguments.planes.count() * parts;
       job += arguments.grid) {
    int index = job;
    const int part = arguments.parts.split(index);
    const Plane plane = arguments.planes.at(index);
    if (!arguments.selection.wants(arguments.planes, plane)) continue;
    const View<S.side, float, false> view(arguments.side, arguments.planes, plane);
    Totals totals;
    HW_ROLLED
    for (int batch = part; batch < kBatches; batch += parts)
      totals = totals + measure_batch<S>(view, batch);
    totals = S.threads == 32 ? over_lanes(totals, Plus()) : over_block<S.threads>(totals, Plus());
    if (ptx::thread_index() > 0) continue;
    if (parts == 1) {
      set_size(arguments, plane, totals);
    } else {
      arguments.partial[job] = totals;
    }
  }
}

// A block of one warp takes a plane.
HW_INLINE void join_parts(const MeasureArguments& arguments) {
  ptx::let_next_kernel_start();
  if (!arguments.selection.wants_any()) return;
  Totals totals;
  for (int part = lane(); part < arguments.parts.value; part += 32)
    totals = totals + arguments.partial[ptx::block_index() * arguments.parts.value + part];
  totals = over_lanes(totals, Plus());
  if (lane() == 0) set_size(arguments, arguments.planes.at(ptx::block_index()), totals);
}

// No filter's spectrum exceeds 1, so this scale keeps the result's norm under its sources'.
HW_INLINE void size_results(const LevelArguments& arguments) {
  ptx::let_next_kernel_start();
  const int index = ptx::block_index() * kResultsABlock + ptx::thread_index() / 32;
  if (index >= arguments.planes.count() || !arguments.selection.wants_any()) return;
  const Plane plane = arguments.planes.at(index);
  Totals totals;
  for (int term = lane(); term < arguments.terms; term += 32) {
    const Size& source = *arguments.factors.first.at<Size>({plane.outer, plane.group, term});
    const Size& filter = *arguments.factors.second.at<Size>({plane.inner, plane.group, term});
    const double loud = double{arguments.peak_weight} * source.peak;
    const double noise = (loud > source.norm ? loud : source.norm) * filter.norm;
    const double by_norms = source.norm * filter.norm;
    const double by_peak = source.peak * filter.sum;
    totals = totals + Totals{noise * noise, by_peak < by_norms ? by_peak : by_norms, source.peak,
                             source.exponent + filter.exponent};
  }
  totals = over_lanes(totals, Plus());
  if (lane() > 0) return;
  *arguments.sizes.at<Size>(plane) = {ptx::square_root(totals.squares), totals.sum, totals.peak, 0,
                                      totals.exponent + exponent_of(2.0 * arguments.terms - 1)};
}

// A block takes a plane. The sources' noise is counted with the product's, since each term has a
// filter of its own.
template <int Threads>
HW_INLINE void report_levels(const LevelArguments& arguments) {
  ptx::let_next_kernel_start();
  const Planes& planes = arguments.planes;
  const Plane plane = planes.at(ptx::block_index());
  const float* const energies = arguments.energies.at<float>(plane);
  float energy = 0;
  HW_UNROLL_4
  for (int part = ptx::thread_index(); part < arguments.parts; part += Threads)
    energy += energies[part];
  energy = Threads == 32 ? over_lanes(energy, Plus()) : over_block<Threads>(energy, Plus());
  if (ptx::thread_index() > 0) return;

  const Size& size = *arguments.sizes.at<Size>(plane);
  const double own =
      ptx::square_root(energy * arguments.energy_gain) * as_power_of_two(size.exponent);
  const double loud = double{arguments.peak_weight} * size.largest;
  const double product = loud > own ? loud : own;
  const auto noise =
      static_cast<float>(ptx::square_root(product * product + size.norm * size.norm));
  const auto [item, tile] = planes.item_tile(plane);
  const Plane of_item{item, plane.group, plane.inner};
  if (arguments.of_taps) {
    *arguments.levels.at<TapsLevels<float>>(of_item) = {0, 0, noise};
  } else {
    const int index = (tile[0] * planes.tiles[1].value + tile[1]) * planes.tiles[2].value + tile[2];
    arguments.levels.at<Levels<float>>(of_item)[index] = {noise, 0, size.peak};
  }
}

}  // namespace halfwave::passes

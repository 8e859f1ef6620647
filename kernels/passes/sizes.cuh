// The sizes of planes, which give them their scales before the passes, and their levels after.
#pragma once

#include "kernels/core/levels.h"
#include "kernels/device/reduce.cuh"
#include "kernels/passes/view.cuh"

namespace halfwave::passes {

// Of a magnitude. A subnormal one counts as a little larger than it is.
HW_INLINE int exponent_of(float value) {
  return static_cast<int>(__builtin_bit_cast(Word, value) >> 23 & 0xff) - 127;
}
HW_INLINE int exponent_of(double value) {
  return static_cast<int>(__builtin_bit_cast(unsigned long long, value) >> 52 & 0x7ff) - 1023;
}

HW_INLINE Size in_units(Size size, int exponent) {
  const float factor = power_of_two(size.exponent - exponent);
  return {size.squares * factor * factor, size.sum * factor, size.peak * factor, exponent};
}

HW_INLINE Size operator+(Size a, Size b) {
  a = in_units(a, greater(a.exponent, b.exponent));
  b = in_units(b, a.exponent);
  return {a.squares + b.squares, a.sum + b.sum, ptx::max_magnitude(a.peak, b.peak), a.exponent};
}

HW_INLINE void set_size(const MeasureArguments& arguments, Plane plane, Size size) {
  const float norm = arguments.by_sum ? size.sum : ptx::square_root(size.squares);
  const int shift = is_finite(norm) && norm > 0 ? exponent_of(norm) - arguments.top : 0;
  *arguments.side.sizes.at<Size>(plane) = in_units(size, size.exponent + shift);
}

// In units of its own peak.
template <MeasureShape S, class PlaneView>
HW_INLINE Size measure_batch(const PlaneView& view, const Runs& all, int batch) {
  using Real = RealOf<S.side.element>;
  constexpr int kVector = S.side.vector;
  constexpr int kLoads = S.loads();
  Values<S.side.element, kVector> runs[kLoads];
  HW_UNROLL
  for (int i = 0; i < kLoads; ++i) {
    const int run = (batch * kLoads + i) * S.threads + thread_in<S.threads>();
    const auto [depth, row, column] = first_of_run<S.side>(all, run);
    const Spot spot = view.spot(depth, row, column);
    runs[i].load_if(spot.exists, spot.address);
  }
  Real peak = 0;
  HW_UNROLL
  for (int i = 0; i < kLoads * kVector; ++i)
    peak = ptx::max_magnitude(peak, runs[i / kVector].get(i % kVector));
  const int exponent = lesser(exponent_of(peak), sizeof(Real) == 8 ? 1022 : 126);
  const Real scale = power_of_two_as<Real>(-exponent);
  Size size{0, 0, static_cast<float>(peak * scale), peak == 0 ? kExponentOfZeros : exponent};
  HW_UNROLL
  for (int i = 0; i < kLoads * kVector; ++i) {
    const auto value = static_cast<float>(runs[i / kVector].get(i % kVector) * scale);
    size.squares += value * value;
    size.sum += ptx::magnitude(value);
  }
  return size;
}

// A block takes a part of a plane at a time.
template <MeasureShape S>
HW_INLINE void measure(const MeasureArguments& arguments) {
  constexpr MeasureShape kOwn = S;
  const int batches = kOwn.batches(arguments.runs.count);
  if (!arguments.selection.wants_any()) return;
  const int parts = arguments.parts.value;
  for (int job = ptx::block_index(); job < arguments.planes.count() * parts;
       job += arguments.grid) {
    int index = job;
    const int part = arguments.parts.split(index);
    const Plane plane = arguments.planes.at(index);
    if (!arguments.selection.wants(arguments.planes, plane)) continue;
    const View<S.side, float, false> view(arguments.side, arguments.planes, plane, true,
                                          &arguments.runs);
    Size size;
    HW_ROLLED
    for (int batch = part; batch < batches; batch += parts)
      size = size + measure_batch<S>(view, arguments.runs, batch);
    size = S.threads == 32 ? over_lanes(size, Plus()) : over_block<S.threads>(size, Plus());
    if (ptx::thread_index() > 0) continue;
    if (parts == 1) {
      set_size(arguments, plane, size);
    } else {
      arguments.partial[job] = size;
    }
  }
}

// A block of one warp takes a plane.
HW_INLINE void join_parts(const MeasureArguments& arguments) {
  ptx::let_next_kernel_start();
  if (!arguments.selection.wants_any()) return;
  Size size;
  for (int part = lane(); part < arguments.parts.value; part += 32)
    size = size + arguments.partial[ptx::block_index() * arguments.parts.value + part];
  size = over_lanes(size, Plus());
  if (lane() == 0) set_size(arguments, arguments.planes.at(ptx::block_index()), size);
}

// No filter's spectrum exceeds 1, so this scale keeps the result's norm under its sources'.
HW_INLINE void size_results(const LevelArguments& arguments) {
  ptx::let_next_kernel_start();
  const int index = ptx::block_index() * kResultsABlock + ptx::thread_index() / 32;
  if (index >= arguments.planes.count() || !arguments.selection.wants_any()) return;
  const Plane plane = arguments.planes.at(index);
  Size size;
  for (int term = lane(); term < arguments.terms; term += 32) {
    const Size& source = *arguments.factors.first.at<Size>({plane.outer, plane.group, term});
    const Size& filter = *arguments.factors.second.at<Size>({plane.inner, plane.group, term});
    const float loud = arguments.peak_weight * source.peak;
    const float by_norms = ptx::square_root(source.squares * filter.squares);
    const float by_peak = source.peak * filter.sum;
    size =
        size + Size{(loud * loud > source.squares ? loud * loud : source.squares) * filter.squares,
                    by_peak < by_norms ? by_peak : by_norms, 0, source.exponent + filter.exponent};
  }
  size = over_lanes(size, Plus());
  const int room = exponent_of(2.F * static_cast<float>(arguments.terms) - 1);
  if (lane() == 0) *arguments.sizes.at<Size>(plane) = in_units(size, size.exponent + room);
}

// A block takes a plane. The sources' noise is counted with the product's, since each term has a
// filter of its own.
template <int Threads, class Real>
HW_INLINE void report_levels(const LevelArguments& arguments) {
  ptx::let_next_kernel_start();
  const Planes& planes = arguments.planes;
  const Plane plane = planes.at(ptx::block_index());
  const float* const energies = arguments.energies.at<float>(plane);
  Size sources;
  float energy = 0;
  HW_UNROLL_4
  for (int part = ptx::thread_index(); part < arguments.parts; part += Threads)
    energy += energies[part];
  energy = Threads == 32 ? over_lanes(energy, Plus()) : over_block<Threads>(energy, Plus());
  if (ptx::thread_index() >= 32) return;
  for (int term = lane(); term < arguments.terms && !arguments.of_taps; term += 32)
    sources = sources + *arguments.factors.first.at<Size>({plane.outer, plane.group, term});
  sources = over_lanes(sources, Plus());
  if (lane() > 0) return;

  const auto unscaled = [](float value, int exponent) {
    return value * power_of_two_as<Real>(exponent >> 1) *
           power_of_two_as<Real>(exponent - (exponent >> 1));
  };
  const Size size = *arguments.sizes.at<Size>(plane);
  const float own = energy * arguments.energy_gain;
  const float loud = arguments.peak_weight * size.peak;
  const Real noise = unscaled(
      ptx::square_root((loud * loud > own ? loud * loud : own) + size.squares), size.exponent);
  const auto [item, tile] = planes.item_tile(plane);
  const Plane of_item{item, plane.group, plane.inner};
  if (arguments.of_taps) {
    *arguments.levels.at<TapsLevels<Real>>(of_item) = {0, 0, noise};
  } else {
    const int index = (tile[0] * planes.tiles[1].value + tile[1]) * planes.tiles[2].value + tile[2];
    arguments.levels.at<Levels<Real>>(of_item)[index] = {noise, 0,
                                                         unscaled(sources.peak, sources.exponent)};
  }
}

}  // namespace halfwave::passes

// Complex points as memory holds them, and their places in a tile.
#pragma once

#include "kernels/device/io.cuh"
#include "kernels/device/point.cuh"
#include "kernels/passes/shape.h"

namespace halfwave::passes {

// Neighbours, which one instruction moves.
template <Scalar Element, int Count = 1>
struct Points : Values<Element, 2 * Count> {
  static constexpr int kWords = Count * scalar_bytes(Element) / 2;

  template <class Real>
  static HW_INLINE Points of(const Point<Real>* points) {
    Real parts[2 * Count];
    HW_UNROLL
    for (int i = 0; i < 2 * Count; ++i) parts[i] = i % 2 == 0 ? points[i / 2].re : points[i / 2].im;
    return {Values<Element, 2 * Count>::of(parts)};
  }

  static HW_INLINE Points at(const void* address) {
    Points points;
    load_words<kWords>(points.words, address);
    return points;
  }

  HW_INLINE void put(void* address) const { store_words<kWords>(this->words, address); }

  HW_INLINE Points times(float factor) const {
    Point<RealOf<Element>> points[Count];
    HW_UNROLL
    for (int i = 0; i < Count; ++i) points[i] = point(i) * factor;
    return of(points);
  }

  template <class Real = RealOf<Element>>
  HW_INLINE Point<Real> point(int i = 0) const {
    return {this->get(2 * i), this->get(2 * i + 1)};
  }
};

template <Scalar Operand>
HW_INLINE Word* in_tile(int point) {
  return ptx::shared_memory() + point * (scalar_bytes(Operand) / 2);
}

HW_INLINE Place add_steps(Place place, Place step, int count) {
  place.shared += count * step.shared;
  place.twiddle += count * step.twiddle;
  HW_UNROLL
  for (int i = 0; i < kDimensions; ++i) place.at[i] += count * step.at[i];
  return place;
}

template <Walk W, int Digit = 0>
HW_INLINE Place place_of(unsigned index) {
  constexpr Place kStep = W.step[Digit];
  if constexpr (Digit + 1 >= W.digits) {
    return add_steps({}, kStep, index);
  } else {
    constexpr unsigned kExtent = W.extent[Digit];
    return add_steps(place_of<W, Digit + 1>(index / kExtent), kStep, index % kExtent);
  }
}

// Knowing its range, the compiler works out much of each place beforehand.
template <int Threads>
HW_INLINE unsigned thread_in() {
  return static_cast<unsigned>(ptx::thread_index()) % Threads;
}

}  // namespace halfwave::passes

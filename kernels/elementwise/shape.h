// What the rounding kernel's host and device code agree on. Compiled for both.
#pragma once

#include "kernels/core/rounding.h"

namespace halfwave {

struct RoundShape {
  static constexpr int kThreads = 256;
  static constexpr int kValuesPerThread = 16;
};

template <class Real>
struct RoundingArguments {
  const void* values;
  void* rounded;
  long long count;
  Rounding<Real> rounding;
  bool only_converts;  // The conversion to the result's type does all the rounding.
};

}  // namespace halfwave

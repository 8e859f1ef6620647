// Runs the plane kernel's own source on the CPU, and checks it against direct convolution in
// float64.
#pragma once

#include <array>

#include "kernels/plane/arrangement.h"

namespace halfwave {

struct PlaneCase {
  const char* name;
  Problem problem;
  Format precision = kFp16;
  double limit = 2e-3;
  // How each axis is cut. With no outputs, it is whole.
  std::array<Cut, kMaxRank> cuts{Cut{0}, Cut{0}, Cut{0}};
  // With no warp tiles, a warp has all of them.
  Arrangement block{};
  int slices = 1;
  float input_scale = 1;
  PlanePass backward{true, true, true, true};
};

void check_emulated(const PlaneCase& tested);

}  // namespace halfwave

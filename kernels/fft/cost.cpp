#include "kernels/fft/plan.h"

#include <bit>
#include <cmath>
#include <initializer_list>

namespace halfwave {
namespace {

constexpr int kSectorWords = 8;

// The instructions of a warp for one unit of a stage, in all its repeats.
double unit_cost(const FftPass& pass, int index) {
  const FftStage& stage = pass.stage[index];
  const bool last = index == pass.stages - 1;
  const int blocks = stage.blocks();
  const int accesses = FftStage::kOwn / stage.vector;
  const bool divides = !std::has_single_bit(static_cast<unsigned>(pass.points()));
  double once = (divides ? 2.68 : 1.34) * accesses;
  double each = 0.248 * blocks + 0.115 * accesses;
  if (!last || pass.later > 1) {
    const bool shared = stage.vector == 2 && pass.columns_first(index);
    once += (shared ? 0.039 : 0.077) * (blocks + 2);
    each += 1.63;
  }
  return once + pass.repeats * blocks * each;
}

double main_memory_cost(const FftPass& pass) {
  double cost = 0.122;
  if (pass.columns_an_item() > 1) {
    cost += pass.columns < 2 * kSectorWords ? 0.067 : 0.016;
  } else if (pass.stages == 1) {
    cost += 0.003 * pass.points();
  }
  const int stored_run = pass.inner > 1 ? pass.inner : pass.product(0, pass.stages - 1);
  return cost + (stored_run % kSectorWords == 0 ? 0 : 0.019);
}

}  // namespace

double fft_pass_cost(const FftPass& pass) {
  double instructions = 0;
  double accesses = 0;
  // Of one block, from its first load to its last store.
  double latency = 373.0 * divide_up(divide_up(pass.units(0), pass.warps), pass.fetched_units());
  for (int i = 0; i < pass.stages; ++i) {
    const int blocks = pass.stage[i].blocks();
    const int table = blocks * blocks;
    const int units = pass.units(i);
    const double unit = unit_cost(pass, i);
    // Of its reading and its writing, those in shared memory.
    const int sides = (i > 0) + (i < pass.stages - 1);
    instructions += 0.31 * table * pass.warps + unit * units;
    const double each = 1.36 * sides + 0.6 * (2 - sides) * FftStage::kOwn / pass.stage[i].vector;
    accesses += 0.41 * table * pass.warps + each * units * pass.repeats * blocks;
    latency += 6.5 * (0.31 * table + unit * divide_up(units, pass.warps));
  }
  const double points = pass.columns * pass.points();
  // The slowest of these decides, and those near it add a little.
  double sum = 0;
  for (const double limit : {instructions / points, accesses / points, main_memory_cost(pass),
                             latency / (points * pass.blocks_per_multiprocessor)}) {
    const double cube = limit * limit * limit;
    sum += cube * cube;
  }
  // Few blocks, or long ones, overlap less of their loading with the others' arithmetic.
  const double idle = 0.22 / pass.blocks_per_multiprocessor + 0.00135 * points / pass.threads();
  return std::cbrt(std::sqrt(sum)) * (1 + idle);
}

}  // namespace halfwave

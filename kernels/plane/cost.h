// What a launch of the plane kernel takes, estimated from the work that its shape gives a step.
#pragma once

#include "kernels/plane/arrangement.h"

namespace halfwave {

class PlaneCost {
 public:
  PlaneCost(const PlaneTask& task, const PlaneShape& shape);

  // For so many tiles in each channel, shared among `slices` blocks.
  [[nodiscard]] double seconds(int64_t tiles, int slices) const;

  // No arrangement of this shape is faster.
  static double least_seconds(const PlaneTask& task, const PlaneShape& shape, int64_t tiles);

 private:
  // Cycles of some work: a multiprocessor's while it is busy, and a warp group's when it runs
  // alone.
  struct Cycles {
    double busy = 0;
    double alone = 0;

    [[nodiscard]] double shared_by(double warp_groups) const;
  };

  [[nodiscard]] Cycles step_cycles() const;
  [[nodiscard]] Cycles filter_cycles() const;
  [[nodiscard]] Cycles gradient_cycles() const;

  const PlaneTask& task_;
  const PlaneShape& shape_;
  Cycles step_ = step_cycles();
  Cycles filter_ = filter_cycles();
  Cycles gradient_ = gradient_cycles();
};

// mma instructions of depth 16 in one matrix product.
constexpr double mma_count(int rows, int columns, int depth) {
  return rows / 16.0 * columns / 8 * depth / 16;
}

int cut_axes(const PlaneShape& shape);

// A warp group's instructions, counted once for each warp. They do not depend on the arrangement.
struct StepArithmetic {
  explicit StepArithmetic(const PlaneShape& shape);

  double products = 0;
  double others = 0;
};

// A warp group's accesses to memory.
struct StepTraffic {
  StepTraffic(const PlaneShape& shape, int64_t channels);

  double table_rows = 0;   // Of 128 bytes, wherever the tables are.
  double shared_rows = 0;  // The tables' included.
  double requests = 0;     // Lines of the cache that loads and stores touch.
  double sectors = 0;      // Of 32 bytes, to or from L2.
  double part_stores = 0;  // Parts of a sector, which L2 takes far more slowly than whole ones.
};

// That a thread needs at the height of the loop, roughly, and that it may have.
int needed_registers(const PlaneShape& shape);
int allowed_registers(const PlaneShape& shape);

}  // namespace halfwave

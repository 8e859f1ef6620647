// What the plane kernel does in one step, counted from its shape.
#pragma once

#include "kernels/plane/arrangement.h"

namespace halfwave {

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

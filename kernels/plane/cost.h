// What a launch of the plane kernel takes, estimated from its shape.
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

}  // namespace halfwave

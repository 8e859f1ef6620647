// The cycles that the CPU's kernels take, summed over all threads.
#pragma once

#include "kernels/cpu/plan/plan.h"

namespace halfwave {

struct CpuResults {
  bool result;  // The output or the input's gradient.
  bool grad_taps;
};

class CpuCost {
 public:
  // For passes with this one's tiles and use of lanes, whatever their slices and chunks.
  CpuCost(const CpuTask& task, const CpuPass& pass);

  [[nodiscard]] double cycles(const CpuPass& pass, CpuResults made) const;

 private:
  [[nodiscard]] double transform_cycles(const CpuPass& pass, Role role) const;
  [[nodiscard]] double fused_cycles(const CpuPass& pass, CpuResults made) const;
  [[nodiscard]] double staged_cycles(const CpuPass& pass, CpuResults made) const;
  [[nodiscard]] double slowdown(int64_t complex_vectors) const;

  const CpuTask& task_;
  const Problem& problem_;
  CpuTile tile_;
  double input_;
  double taps_;
  double output_;
};

}  // namespace halfwave

// Runs a sum of lines that is causal to the bit, on any device. Convolutions, long_conv and streams
// all come here.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "kernels/causal/plan.h"

namespace halfwave::causal {

// Both are [items, channels, length], with any strides. The gate may be undefined.
struct GatedTensors {
  at::Tensor values{};
  at::Tensor gate{};
};

// See Sum. The results are of the source's dtype or, with no gate, of the sums'.
struct Call {
  GatedTensors source{};
  GatedTensors result{};
  GatedTensors second_result{};
  at::Tensor taps{};  // [1 or items, channels, taps]
  bool reversed_taps = false;
  bool backward = false;
  int64_t first = 0;
  at::Tensor bias{};
  at::Tensor skip{};
  at::Tensor offsets{};  // From `safe_offsets`.
  at::Tensor latest{};   // For one result on a GPU: its own sample, which is yet to be stored.
  Padding padding = Padding::kMultiplied;
  bool repairs = true;

  [[nodiscard]] SumKind kind() const;
  [[nodiscard]] at::ScalarType sums_dtype() const {
    return source.values.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  }
};

// Whatever `cu_seqlens` holds, these rise from 0 to `length`. Backward they count from the end.
at::Tensor safe_offsets(const at::Tensor& cu_seqlens, int64_t length, bool backward);

// It takes as many lines at a time as the workspace limit allows.
void run(const Job& job, const Plan& plan, const Call& call);

// The taps' gradient, [channels, taps that the line can meet], in the dtype of the sums. The call's
// result is read: it is the gradient of the results.
at::Tensor taps_gradient(const Job& job, const Plan& plan, const Call& call);

// For a stream, which keeps a level's sums until their slot ends. See Past.
struct LevelSums {
  at::Tensor sums;
  at::Tensor noise;
  int64_t first_slot = 0;
};

LevelSums run_level(const Job& job, const Plan& plan, int index, const Call& call);
void run_head(const Job& job, const Plan& plan, const Call& call,
              std::span<const LevelSums> levels);

// A ceiling on the L2 error of each line's sums. `source` and `taps` broadcast, but for their last
// axes. So many taps may be summed directly, and so many results are added up afterwards.
at::Tensor sum_error(const Plan& plan, const at::Tensor& source, const at::Tensor& taps,
                     int64_t direct_taps, int64_t addends = 1);
// The same for `taps_gradient`, from the lines of a call.
at::Tensor gradient_error(const Plan& plan, const at::Tensor& source, const at::Tensor& gradient,
                          int64_t taps, int64_t sequences);

}  // namespace halfwave::causal

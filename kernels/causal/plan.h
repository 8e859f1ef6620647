// Plans convolutions of lines that are causal to the bit, on a GPU and on a CPU.
#pragma once

#include "kernels/causal/shape.h"
#include "kernels/core/kernel_call.h"
#include "kernels/core/planning/describe.h"

namespace halfwave::causal {

// In a level, unless its chunks can be no longer.
inline constexpr int kMostPartitions = 256;

// Unless direct sums are asked for.
inline constexpr int kLongestHead = 8192;

struct Plan {
  bool on_gpu = false;
  int levels = 0;
  std::array<int, Sum::kMostLevels> log_sizes{};  // The first size is that of the head.
  Format spectra = kFp32;
  Scalar transform = Scalar::kFp32;
  float margin = 0;  // With 0, nothing is checked.
  bool repairs = false;
  bool may_mask = false;
  int terms_at_once = kTermsAtOnce;  // Of a direct sum.
  double seconds = 0;

  [[nodiscard]] int head(int reach) const {
    return levels == 0 ? reach : lesser(1 << log_sizes[0], reach);
  }
  // Of one level's taps.
  [[nodiscard]] int end(int level, int taps) const {
    return level + 1 < levels ? lesser(1 << log_sizes[level + 1], taps) : taps;
  }
};

// Whether the request must be served so that no later sample changes an earlier output.
bool is_promised(const Problem& problem, const Request& request);

// The job's engine says only whether transforms are allowed: not by `direct` and `toeplitz`.
// Without an engine or a precision in its request, it takes direct sums if they are quicker.
Supported<Plan> plan(const Job& job, SumKind kind);
Supported<Plan> plan(const Job& job);
// Its levels have few partitions, since each takes them all again when one of its chunks ends.
Plan plan_stream(const Job& job, SumKind kind);

PerResult<double> cost(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
int64_t workspace(const Job& job, const Plan& plan);
AxisPlans fft_sizes(const Plan& plan, Role made);

// These two have no memory yet. The first makes the slots that the sum's results need. The second
// reads the gradient of the results, and the sum's source.
Level level_of(const Plan& plan, int index, const Sum& sum);
Gradient gradient_of(const Plan& plan, const Sum& sum);

// Of a GPU's spectra and records, which `give_memory` shares out. A CPU's workers have their own.
int64_t level_bytes(const Level& level);
void give_memory(Level& level, std::byte* memory);

// Whether a GPU's tensor cores can sum so many taps.
bool fits_tensor_cores(SumKind kind, int taps, const Device& device);

void launch(const Sum& sum, const Device& device, const Launcher& launcher);
void launch(const OffsetsArguments& arguments, const Launcher& launcher);
void launch(const Level& level, const Device& device, const Launcher& launcher);
void launch(const Gradient& gradient, const Device& device, const Launcher& launcher);

}  // namespace halfwave::causal

#include "kernels/core/planning/fft_sizes.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <stdexcept>
#include <string>

#include "kernels/core/arithmetic.h"

namespace halfwave {
namespace {

constexpr int kMaxRadix = kMaxStageSize / 2;
constexpr int kRadixStep = 4;  // Eight real rows, one tile of a tensor core.

// Tries every falling sequence of radices. The most even one comes first, and wins ties.
void search_radices(AxisPlan trial, int stage, int64_t shortest, AxisPlan& best) {
  if (stage == trial.stages || stage == std::ssize(trial.radices)) {
    if (trial.fft_size >= shortest && trial.fft_size < best.fft_size) best = trial;
    return;
  }
  const int64_t fft_size_so_far = trial.fft_size;
  const int largest = stage == 0 ? kMaxRadix : trial.radices[stage - 1];
  for (int radix = kRadixStep; radix <= largest; radix += kRadixStep) {
    trial.radices[stage] = radix;
    trial.fft_size = fft_size_so_far * radix;
    search_radices(trial, stage + 1, shortest, best);
  }
}

AxisPlan plan_matrix_axis(int64_t shortest, int tile) {
  if (shortest <= kMaxStageSize) {
    const int fft_size = round_up(static_cast<int>(shortest), tile);
    return {.fft_size = fft_size, .stages = 1, .radices = {fft_size / 2}};
  }
  int stages = 1;
  for (int64_t reach = kMaxStageSize; reach < shortest; reach *= kMaxRadix) ++stages;
  AxisPlan best{.fft_size = std::numeric_limits<int64_t>::max()};
  search_radices({.fft_size = 2, .stages = stages}, 0, shortest, best);
  return best;
}

void check_points(const Problem& problem) {
  if (has_too_many_points(problem)) {
    throw std::runtime_error("one padded channel has more than the " + std::to_string(kMaxPoints) +
                             " points that a transform can have");
  }
}

}  // namespace

int64_t smooth_fft_size(int64_t shortest) {
  auto best = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(shortest, 2)));
  for (int64_t sevens = 2; sevens < best; sevens *= 7) {
    for (int64_t fives = sevens; fives < best; fives *= 5) {
      for (int64_t threes = fives; threes < best; threes *= 3) {
        int64_t fft_size = threes;
        while (fft_size < shortest) fft_size *= 2;
        best = std::min(best, fft_size);
      }
    }
  }
  return best;
}

bool has_too_many_points(const Problem& problem) {
  double points = 1;
  for (const Axis& axis : problem.axes()) points *= static_cast<double>(axis.shortest_fft_size());
  return points > kMaxPoints;
}

AxisPlans plan_matrix_axes(const Problem& problem) {
  check_points(problem);
  AxisPlans plans;
  for (int i = 0; i < problem.rank; ++i) {
    // The last axis's frequencies are an mma's 16 rows; the others' are its 8 columns.
    plans[i] =
        plan_matrix_axis(problem.axes()[i].shortest_fft_size(), i + 1 < problem.rank ? 8 : 16);
  }
  return plans;
}

AxisPlans plan_library_axes(const Problem& problem, bool powers_of_two) {
  check_points(problem);
  AxisPlans plans;
  for (int i = 0; i < problem.rank; ++i) {
    const int64_t fft_size = smooth_fft_size(problem.axes()[i].shortest_fft_size());
    plans[i].fft_size =
        powers_of_two ? static_cast<int64_t>(std::bit_ceil<uint64_t>(fft_size)) : fft_size;
  }
  return plans;
}

int peak_exponent(const Problem& problem, const AxisPlans& axes) {
  // Folding a gradient's padding back onto its samples can raise the norm.
  int64_t count = point_count(axes);
  for (int i = 0; i < problem.rank; ++i) {
    if (axes[i].stages == 1) count *= problem.axes()[i].most_repeats();
  }
  return 14 - divide_up(static_cast<int>(std::bit_width<uint64_t>(count - 1)), 2);
}

}  // namespace halfwave

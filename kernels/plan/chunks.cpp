#include "kernels/plan/chunks.h"

#include <algorithm>

namespace halfwave {
namespace {

// Arrays the size of a channel's spectrum that are alive at once, in the engines that keep them.
constexpr int64_t kLiveSpectra = 8;

}  // namespace

// Takes whole items while they fit in the limit, then some groups of one item, and at last some
// filters of one group.
void plan_chunks(const Problem& problem, int64_t limit, Plan& plan) {
  const int64_t inputs = problem.group_inputs;
  const int64_t outputs = problem.group_outputs;
  const int64_t spectrum_bytes = kLiveSpectra * point_count(plan.axes) * plan.sums.bytes();
  const int64_t room = limit / spectrum_bytes;
  const int64_t item = inputs + outputs;
  const int64_t filter_room = item + inputs * outputs <= room ? room : (room - item) / 2;
  plan.output_chunk = std::clamp<int64_t>(filter_room / inputs, 1, outputs);
  plan.input_chunk = std::clamp<int64_t>(filter_room / outputs, 1, inputs);
  const int64_t filters = std::max(plan.output_chunk * inputs, plan.input_chunk * outputs);
  plan.group_chunk = std::clamp<int64_t>(room / (inputs * outputs + item), 1, problem.groups);
  plan.batch_chunk =
      std::clamp<int64_t>((room / plan.group_chunk - filters) / item, 1, problem.batch);
  plan.workspace = plan.group_chunk * (filters + plan.batch_chunk * item) * spectrum_bytes;
}

}  // namespace halfwave

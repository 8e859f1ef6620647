#include "kernels/core/planning/chunks.h"

#include <stdexcept>

namespace halfwave {

Chunks plan_chunks(const Job& job, int64_t points) {
  const Problem& problem = job.problem;
  if (problem.empty()) return {};
  const int64_t inputs = problem.group_inputs;
  const int64_t outputs = problem.group_outputs;
  const int64_t spectrum_bytes = live_spectra(job) * points * job.sums().bytes();
  const int64_t room = job.request.workspace_limit / spectrum_bytes;
  const int64_t item = inputs + outputs;
  if (item > (int64_t{1} << 60) / spectrum_bytes) {
    throw std::runtime_error("the spectra of one group would take over 2^60 bytes");
  }
  const int64_t filter_room = item + inputs * outputs <= room ? room : (room - item) / 2;
  Chunks chunks{.outputs = std::clamp<int64_t>(filter_room / inputs, 1, outputs),
                .inputs = std::clamp<int64_t>(filter_room / outputs, 1, inputs)};
  const int64_t filters = std::max(chunks.outputs * inputs, chunks.inputs * outputs);
  chunks.groups = std::clamp<int64_t>(room / (inputs * outputs + item), 1, problem.groups);
  chunks.items = std::clamp<int64_t>((room / chunks.groups - filters) / item, 1, problem.batch);
  chunks.workspace = chunks.groups * (filters + chunks.items * item) * spectrum_bytes;
  return chunks;
}

}  // namespace halfwave

// The engine for each result of a convolution, chosen once for each problem and remembered.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/choose/choice.h"
#include "kernels/core/kernel_call.h"
#include "ops/src/engines/engine.h"
#include "ops/src/engines/run.h"

namespace halfwave {

// As the planners are to see the device, and the arguments with torch's flags.
Device describe(at::Device device);

int64_t workspace_limit();
Request request_for(std::string_view precision, std::string_view algorithm,
                    const at::Tensor& input);

class Selection {
 public:
  // For tensors that have passed their checks, and results in this layout.
  Selection(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
            at::MemoryFormat layout);

  [[nodiscard]] const Problem& problem() const;
  [[nodiscard]] const Candidates& candidates() const;

  // With torch.backends.cudnn.benchmark on, the first of these for a result times the candidates.
  [[nodiscard]] const Choice& choice(Role made) const;
  [[nodiscard]] const Plan& plan(Role made) const;

  // After a kernel has failed: warns, and gives the selection that leaves our kernels out. So do
  // later ones for this problem, if the error is lasting. If the engine was named, it throws the
  // error.
  Selection fall_back(const KernelError& error) const;  // NOLINT(modernize-use-nodiscard)

 private:
  class Entry;

  std::shared_ptr<Entry> entry_;
  at::Device device_;
  bool plain_;
};

// The seconds that each plan takes to make one result, or nothing for one that runs out of memory.
// The plans share a problem. This waits for the device, which must not be capturing a graph.
std::vector<std::optional<double>> time_plans(const Problem& problem,
                                              const std::vector<Plan>& plans, Role made,
                                              at::Device device);

}  // namespace halfwave

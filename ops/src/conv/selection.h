// The engine for each result of a convolution, chosen once for each problem and remembered.
#pragma once

#include <memory>

#include "kernels/choose/choice.h"
#include "kernels/core/kernel_call.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// Whether the tensor has values on the CPU or a GPU, and nothing traces or transforms its use.
bool is_plain(const at::Tensor& tensor);

class Selection {
 public:
  // For tensors that have passed their checks, and results in this layout.
  Selection(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
            at::MemoryFormat layout);

  [[nodiscard]] const Problem& problem() const;
  [[nodiscard]] const Candidates& candidates() const;

  // With torch.backends.cudnn.benchmark on, the first of these for a result times the candidates.
  [[nodiscard]] const Choice& choice(Role made) const;
  [[nodiscard]] const Job& job(Role made) const;

  // After a job's kernel has failed: warns, and leaves our kernels out of later selections for this
  // problem. If the engine was named, it throws the error.
  void fall_back(const KernelError& error) const;

 private:
  class Entry;

  std::shared_ptr<Entry> entry_;
  at::Device device_;
  bool plain_;
};

}  // namespace halfwave

// The spectra of frozen filters. They hang on the weight's tensor, and go when it does.
//
// torch does not count every change to a tensor, so each call checks the weight's values.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ops/src/engines/engine.h"

namespace halfwave {

using FilterSpectra = std::vector<at::Tensor>;

// Below, `weight` is the very tensor that the engine was given, and not a view of it.

// For engines that decide on the host. The weight is compared with a copy, which on a GPU waits for
// it. So a CUDA graph gets nothing that is kept.
class FrozenFilters {
 public:
  FrozenFilters() = default;
  FrozenFilters(const Job& job, const at::Tensor& weight);

  [[nodiscard]] bool keeps() const { return kept_ != nullptr; }

  // What `make` returns: the spectra of one chunk of the job's filters, which nothing may write to
  // afterwards. While a frozen weight stays the same, they are made once.
  FilterSpectra get(int64_t chunk, const std::function<FilterSpectra()>& make) const;

  struct Kept;

 private:
  std::shared_ptr<Kept> kept_;
};

// For kernels that check the weight themselves: bytes on the GPU that start as zeros, and stay from
// call to call. Undefined if nothing is kept.
at::Tensor frozen_memory(const Job& job, const at::Tensor& weight, int64_t bytes);

// Autocast's copy of a frozen weight, `operand`, shares its spectra.
void pass_on_freeze(const at::Tensor& weight, const at::Tensor& operand);

}  // namespace halfwave

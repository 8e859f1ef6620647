// From a job to its engine.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "ops/src/engines/engine.h"

namespace halfwave {

struct Passes {
  decltype(&direct_forward) forward;
  decltype(&direct_backward) backward;
};

Passes passes_of(const Job& job);

// The ATen calls inside an engine are neither recorded nor cast.
class EngineScope {
 public:
  explicit EngineScope(at::Device device);

 private:
  c10::DeviceGuard device_;
  c10::impl::ForceDispatchKeyGuard keys_;
};

}  // namespace halfwave

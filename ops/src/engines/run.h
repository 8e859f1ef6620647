// From a plan to its family's engine.
#pragma once

#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "kernels/choose/plan.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// Both repair what a checked job's noise could have spoilt.
at::Tensor run_forward(const Plan& plan, const ForwardTensors& tensors, Checking checking = {});
GradientList run_backward(const Plan& plan, const BackwardTensors& tensors, GradientMask mask,
                          Checking checking = {});
ErrorNorms engine_error(const Plan& plan, const ErrorQuestion& question);

// The ATen calls inside an engine are neither recorded nor cast.
class EngineScope {
 public:
  explicit EngineScope(at::Device device);

 private:
  c10::DeviceGuard device_;
  c10::impl::ForceDispatchKeyGuard keys_;
};

}  // namespace halfwave

#include "ops/src/engines/run.h"

#include "ops/src/engines/cpu/engine.h"
#include "ops/src/engines/dense/engine.h"
#include "ops/src/engines/direct/engine.h"
#include "ops/src/engines/line/engine.h"
#include "ops/src/engines/plane/engine.h"
#include "ops/src/engines/spectral/engine.h"

namespace halfwave {
namespace {

c10::DispatchKeySet excluded_keys() {
  // A Python dispatch mode turns these off for the kernel that it calls, and conj() would then
  // silently do nothing.
  constexpr c10::DispatchKeySet kLazyViews(
      {c10::DispatchKey::Conjugate, c10::DispatchKey::Negative});
  return (c10::impl::tls_local_dispatch_key_set().excluded_ - kLazyViews) |
         c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
}

}  // namespace

at::Tensor run_forward(const Plan& plan, const ForwardTensors& tensors) {
  return std::visit([&](const auto& own) { return forward(plan.job, own, tensors); }, plan.family);
}

GradientList run_backward(const Plan& plan, const BackwardTensors& tensors, GradientMask mask) {
  return std::visit([&](const auto& own) { return backward(plan.job, own, tensors, mask); },
                    plan.family);
}

ErrorNorms engine_error(const Plan& plan, const ErrorQuestion& question) {
  return std::visit([&](const auto& own) { return error(plan.job, own, question); }, plan.family);
}

EngineScope::EngineScope(at::Device device)
    : device_(device), keys_(c10::impl::tls_local_dispatch_key_set().included_, excluded_keys()) {}

}  // namespace halfwave

#include "ops/src/engines/run.h"

#include "ops/src/engines/cpu/engine.h"
#include "ops/src/engines/dense/engine.h"
#include "ops/src/engines/line/engine.h"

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

Passes passes_of(const Job& job) {
  const Plan& plan = job.plan;
  if (plan.engine == Engine::kDirect) return {direct_forward, direct_backward};
  if (plan.cpu) return {cpu_forward, cpu_backward};
  if (plan.dense && plan.engine == Engine::kStaged) return {dense_forward, dense_backward};
  if (plan.dense) return {simulated_dense_forward, simulated_dense_backward};
  if (plan.runs_line_kernels()) return {lines_forward, lines_backward};
  if (plan.line) return {simulated_lines_forward, simulated_lines_backward};
  if (plan.engine == Engine::kFused) return {fused_forward, fused_backward};
  return {spectral_forward, spectral_backward};
}

EngineScope::EngineScope(at::Device device)
    : device_(device), keys_(c10::impl::tls_local_dispatch_key_set().included_, excluded_keys()) {}

}  // namespace halfwave

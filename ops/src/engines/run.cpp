#include "ops/src/engines/run.h"

#include "ops/src/causal/engine.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/cpu/engine.h"
#include "ops/src/engines/dense/engine.h"
#include "ops/src/engines/direct/engine.h"
#include "ops/src/engines/line/engine.h"
#include "ops/src/engines/parts.h"
#include "ops/src/engines/passes/engine.h"
#include "ops/src/engines/plane/engine.h"
#include "ops/src/engines/repair.h"
#include "ops/src/engines/spectral/engine.h"
#include "ops/src/engines/toeplitz/engine.h"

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

void repair_if_checked(const Plan& plan, Role made, const Noises& noises,
                       const PerResult<at::Tensor>& tensors, const at::Tensor& bias,
                       Checking checking) {
  if (!plan.checked()) return;
  const Job& job = plan.job;
  if (made != Role::kTaps && !checking.gates.empty()) {
    for (const at::Tensor& gate : checking.gates)
      repair(job, made, noises[made], tensors, bias, gate);
    return;
  }
  at::Tensor found = repair(job, made, noises[made], tensors, bias);
  if (checking.flags != nullptr) (*checking.flags)[made] = std::move(found);
}

at::Tensor for_engine(const Plan& plan, const at::Tensor& operand) {
  return plan.transposes ? in_layout(operand, /*channels_last=*/false) : operand;
}

at::Tensor for_caller(const Plan& plan, const at::Tensor& result) {
  return plan.transposes ? in_layout(result, /*channels_last=*/true) : result;
}

}  // namespace

at::Tensor run_forward(const Plan& plan, const ForwardTensors& given, Checking checking) {
  const Job& job = plan.job;
  const ForwardTensors tensors{for_engine(plan, given.input), given.weight, given.bias};
  const auto& [input, weight, bias] = tensors;
  Noises noises;
  const at::Tensor output =
      std::visit([&](const auto& own) { return forward(job, own, tensors, noises); }, plan.family);
  repair_if_checked(plan, Role::kOutput, noises, {output, input, weight}, bias, checking);
  return for_caller(plan, output);
}

GradientList run_backward(const Plan& plan, const BackwardTensors& given, GradientMask mask,
                          Checking checking) {
  const Job& job = plan.job;
  const BackwardTensors tensors{for_engine(plan, given.grad_output),
                                mask[1] ? for_engine(plan, given.input) : given.input, given.weight,
                                given.addend};
  const auto& [grad_output, input, weight, addend] = tensors;
  Noises noises;
  GradientList gradients = std::visit(
      [&](const auto& own) { return backward(job, own, tensors, mask, noises); }, plan.family);
  if (mask[0]) {
    // Our direct and wide sums have added it already. The others' results have been rounded without
    // it.
    const bool added = job.engine == Engine::kToeplitz ||
                       std::holds_alternative<causal::Plan>(plan.family) ||
                       std::holds_alternative<parts::Plan>(plan.family);
    if (addend.defined() && !added) gradients[0].movedim(1, -1).add_(addend);
    repair_if_checked(plan, Role::kInput, noises, {grad_output, gradients[0], weight}, addend,
                      checking);
    gradients[0] = for_caller(plan, gradients[0]);
  }
  if (mask[1])
    repair_if_checked(plan, Role::kTaps, noises, {grad_output, input, gradients[1]}, {}, checking);
  return gradients;
}

ErrorNorms engine_error(const Plan& plan, const ErrorQuestion& question) {
  return std::visit([&](const auto& own) { return error(plan.job, own, question); }, plan.family);
}

EngineScope::EngineScope(at::Device device)
    : device_(device), keys_(c10::impl::tls_local_dispatch_key_set().included_, excluded_keys()) {}

}  // namespace halfwave

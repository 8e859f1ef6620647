#include "ops/src/error/bound_operator.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace halfwave {
namespace {

// A compiled graph runs with autocast off, so it must hold the dtype.
void call_under_autocast(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const at::Tensor& first =
      torch::jit::peek(*stack, 0, handle.schema().arguments().size()).toTensor();
  stack->back() = at::autocast::get_autocast_dtype(first.device().type());
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  handle.callBoxed(stack);
}

}  // namespace

AutocastScope::AutocastScope(at::DeviceType device, at::ScalarType dtype)
    : device_(device),
      dtype_before_(at::autocast::get_autocast_dtype(device)),
      cached_before_(at::autocast::is_autocast_cache_enabled()) {
  at::autocast::set_autocast_enabled(device, true);
  at::autocast::set_autocast_dtype(device, dtype);
  // Autocast must not keep a cast of the caller's parameters that autograd has not seen.
  at::autocast::set_autocast_cache_enabled(false);
}

AutocastScope::~AutocastScope() {
  at::autocast::set_autocast_dtype(device_, dtype_before_);
  at::autocast::set_autocast_cache_enabled(cached_before_);
}

void define_bound(torch::Library& library, std::string schema, torch::CppFunction kernel,
                  bool autocast) {
  if (autocast) schema.insert(schema.find(") ->"), ", ScalarType? autocast=None");
  const std::string name = schema.substr(0, schema.find('('));
  library.def(schema.c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(name.c_str(), c10::DispatchKey::CompositeExplicitAutograd, std::move(kernel));
  library.impl(name.c_str(), c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
  if (!autocast) return;
  for (const auto key : {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA}) {
    library.impl(name.c_str(), key,
                 torch::CppFunction::makeFromBoxedFunction<call_under_autocast>());
  }
}

}  // namespace halfwave

#include "ops/src/fallback.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <mutex>
#include <set>
#include <string>

#include "ops/src/gpu.h"

namespace halfwave {
namespace {

// Under torch.ops, TORCH_WARN only prints. So the Python package defines an operator, whose
// warnings can be filtered.
void warn(const std::string& message) {
  const auto in_python = c10::Dispatcher::singleton().findSchema({"halfwave::_warn", ""});
  if (!in_python) {
    TORCH_WARN(message);
    return;
  }
  torch::jit::Stack arguments{message};
  in_python->callBoxedForDispatchKey(c10::DispatchKey::CPU, arguments);
}

}  // namespace

void warn_of_fallback(const KernelError& error) {
  constexpr size_t kLongestText = 2000;  // The compiler's log spells out every template.
  static std::mutex mutex;
  static std::set<std::string> causes;
  const std::string text = error.what();
  const std::string cause = text.substr(0, text.find('\n'));
  const std::scoped_lock lock(mutex);
  if (causes.contains(cause)) return;
  warn("Falling back to a slower engine. " + text.substr(0, kLongestText));
  causes.insert(cause);  // Not if a filter has made the warning an error.
}

bool can_launch(const KernelCall& call, c10::Device device) {
  try {
    gpu::load(call, device);
    return true;
  } catch (const KernelError& error) {
    warn_of_fallback(error);
    return false;
  }
}

}  // namespace halfwave

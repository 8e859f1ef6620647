#include "ops/src/operators.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

namespace halfwave {
namespace {

// For autograd's batched gradients, torch loops over an operator, but over none with optional
// results. So each has a private counterpart, with plain ones.
void call_twin(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  std::string name = handle.schema().name();
  name.insert(name.find("::") + 2, "_");
  c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), "").callBoxed(stack);
}

}  // namespace

void define_gradient_operator(torch::Library& library, const std::string& head, int results,
                              torch::CppFunction dispatch) {
  const auto schema = [&](const char* type) {
    return c10::str(head, " -> (", c10::Join(", ", std::vector(results, type)), ")");
  };
  const std::string name = head.substr(0, head.find('('));
  library.def(schema("Tensor?").c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(name.c_str(), c10::DispatchKey::Batched,
               torch::CppFunction::makeFromBoxedFunction<call_twin>());
  library.def(("_" + schema("Tensor")).c_str(), std::move(dispatch));
}

}  // namespace halfwave

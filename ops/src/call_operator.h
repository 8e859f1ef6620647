// Calls one of our operators through the dispatcher, so that autocast, autograd and tracing see it.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace halfwave {

// `Kernel` has the schema's signature. It is also what tells one operator's look-up from another's.
template <auto Kernel, class... Arguments>
auto call_operator(const char* name, const Arguments&... arguments) {
  static const auto handle = c10::Dispatcher::singleton()
                                 .findSchemaOrThrow(name, "")
                                 .typed<std::remove_pointer_t<decltype(Kernel)>>();
  return handle.call(arguments...);
}

}  // namespace halfwave

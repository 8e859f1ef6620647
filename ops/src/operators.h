// Defining our operators, and calling them through the dispatcher.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <string>
#include <tuple>

#include "ops/src/conv/settings.h"

namespace halfwave {

// A gradient operator gives only the gradients in its mask. Its schema's results are optional, as
// AOTInductor requires, where the code on either side of it has undefined tensors.

// Gives a kernel the results of such a schema.
template <auto Kernel>
struct OptionalResults;

template <class Results, class... Arguments, Results (*Kernel)(Arguments...)>
struct OptionalResults<Kernel> {
  static auto call(Arguments... arguments) {
    const auto optionals = [](auto... each) {
      return std::tuple((each.defined() ? OptionalTensor(std::move(each)) : std::nullopt)...);
    };
    return std::apply(optionals, Kernel(arguments...));
  }
};

// The inverse, for the operator's callers.
template <class... Optionals>
auto undefined_if_absent(std::tuple<Optionals...> results) {
  return std::apply(
      [](auto&... each) { return std::tuple(std::move(each).value_or(at::Tensor())...); }, results);
}

// `head` is the schema before its arrow. `dispatch` calls the operator, and gives plain tensors.
void define_gradient_operator(torch::Library& library, const std::string& head, int results,
                              torch::CppFunction dispatch);

// `Kernel` has the schema's signature. It is also what tells one operator's look-up from another's.
template <auto Kernel, class... Arguments>
auto call_operator(const char* name, const Arguments&... arguments) {
  static const auto handle = c10::Dispatcher::singleton()
                                 .findSchemaOrThrow(name, "")
                                 .typed<std::remove_pointer_t<decltype(Kernel)>>();
  return handle.call(arguments...);
}

}  // namespace halfwave

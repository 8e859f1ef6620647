// An operator that gives only the gradients in its mask. Its schema's results are optional, as
// AOTInductor requires, where the code on either side of it has undefined tensors.
#pragma once

#include <torch/library.h>

#include <string>
#include <tuple>

#include "ops/src/conv/settings.h"

namespace halfwave {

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

}  // namespace halfwave

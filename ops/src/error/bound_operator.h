// Makes an operator of a function that bounds or estimates an error. Those read their operands'
// values, so a trace must not look inside. The Python package infers their results' sizes.
#pragma once

#include <torch/library.h>

#include <string>
#include <tuple>

#include "ops/src/engines/run.h"

namespace halfwave {

// Turns autocast on.
class AutocastScope {
 public:
  AutocastScope(at::DeviceType device, at::ScalarType dtype);
  ~AutocastScope();

 private:
  c10::impl::ForceDispatchKeyGuard keys_;
  at::DeviceType device_;
  at::ScalarType dtype_before_;
  bool cached_before_;
};

template <auto Function>
struct BoundKernel;

template <class Norms, class... Rest, Norms (*Function)(const at::Tensor&, Rest...)>
struct BoundKernel<Function> {
  static Norms call(const at::Tensor& first, Rest... rest) {
    return call_with_autocast(first, rest..., std::nullopt);
  }

  static Norms call_with_autocast(const at::Tensor& first, Rest... rest,
                                  std::optional<at::ScalarType> dtype) {
    const EngineScope scope(first.device());
    std::optional<AutocastScope> autocast;
    if (dtype) autocast.emplace(first.device().type(), *dtype);
    Norms norms = Function(first, rest...);
    make_contiguous(norms);
    return norms;
  }

 private:
  static void make_contiguous(at::Tensor& norms) {
    norms = norms.clone(at::MemoryFormat::Contiguous);
  }
  static void make_contiguous(OptionalTensor& norms) {
    if (norms) make_contiguous(*norms);
  }
  template <class... Fields>
  static void make_contiguous(std::tuple<Fields...>& norms) {
    std::apply([](auto&... fields) { (make_contiguous(fields), ...); }, norms);
  }
};

// `autocast` tells whether autocast changes the call whose error this is. If so, the schema gets a
// last argument for its dtype.
void define_bound(torch::Library& library, std::string schema, torch::CppFunction kernel,
                  bool autocast);

template <auto Function>
void define_bound(torch::Library& library, const std::string& schema, bool autocast) {
  using Kernel = BoundKernel<Function>;
  define_bound(library, schema,
               autocast ? torch::CppFunction(&Kernel::call_with_autocast)
                        : torch::CppFunction(&Kernel::call),
               autocast);
}

}  // namespace halfwave

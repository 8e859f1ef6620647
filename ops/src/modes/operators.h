// The steps of transform.h as operators, with derivatives of every order.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/src/conv/settings.h"

namespace halfwave::modes {

at::Tensor dispatch_analysis(const at::Tensor& samples, at::IntArrayRef kept, bool weighted,
                             std::string_view precision);
at::Tensor dispatch_synthesis(const at::Tensor& modes, const OptionalTensor& bias,
                              c10::SymIntArrayRef sizes, at::ScalarType dtype, bool weighted,
                              std::string_view precision);
at::Tensor dispatch_mix(const at::Tensor& first, const at::Tensor& second, bool conjugates_first,
                        bool conjugates_second);

}  // namespace halfwave::modes

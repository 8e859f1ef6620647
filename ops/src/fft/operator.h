#pragma once

#include <ATen/core/Tensor.h>

namespace halfwave::fft {

// Transforms the last axes through the dispatcher: as complex numbers, or given the `length` of
// real rows, between those and their half spectra. For `adjoint`, see RealRows.
at::Tensor dispatch(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                    std::string_view precision, const c10::SymInt& length = 0,
                    bool adjoint = false);

}  // namespace halfwave::fft

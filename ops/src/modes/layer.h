// A checked call of spectral_conv.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/functional.h>

#include "ops/src/conv/settings.h"

namespace halfwave::modes {

struct Layer {
  // Throws, and names the argument that is wrong.
  Layer(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
        std::string_view precision);

  [[nodiscard]] at::Tensor output() const;

  // The weight's kept modes as the mix takes them, in this real dtype.
  [[nodiscard]] at::Tensor filters(at::ScalarType dtype) const;
  // [batch, channels, *kept, 2] as the mix takes it.
  [[nodiscard]] at::Tensor in_groups(const at::Tensor& modes) const;
  [[nodiscard]] c10::SymInt outputs() const { return weight.sym_size(depthwise ? 0 : 1); }

  at::Tensor input;
  at::Tensor weight;
  OptionalTensor bias;
  std::string_view precision;
  bool depthwise;
  at::DimVector kept;
};

// `given` is the input before autocast.
ErrorNorms error_bound(const Layer& layer, const at::Tensor& given, const at::Tensor& grad_output);

}  // namespace halfwave::modes

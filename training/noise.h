// Gaussian noise that stands in for rounding error.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <halfwave/options.h>

namespace halfwave::training {

/// A convolution with noise on its output and on both gradients. `levels` holds their three
/// relative L2 sizes. Like a transform's error, the noise in each plane follows that plane's RMS.
at::Tensor noisy_conv(const at::Tensor& input, const at::Tensor& weight,
                      const ConvFuncOptions& options, const at::Tensor& levels,
                      const at::Generator& generator);

/// Dropout that draws from a generator of the caller's, which torch's cannot.
at::Tensor drop_out(const at::Tensor& features, double rate, const at::Generator& generator);

}  // namespace halfwave::training

// A convolution whose weights are its spectrum, as in Fourier neural operators and global filters.
// See docs/guide/fourier-layers.md.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/functional.h>
#include <torch/arg.h>
#include <torch/expanding_array.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/pimpl.h>

#include <string>
#include <tuple>

namespace halfwave {

struct SpectralConvFuncOptions {
  TORCH_ARG(at::Tensor, bias);
  TORCH_ARG(std::string, precision) = "auto";
};

/// irfftn(mix(kept modes of rfftn(input))), in the dtype of `input`, which is [batch, channels,
/// ...] with up to three more axes. `weight` is complex: [in, out, *modes], or [channels, *modes]
/// for a depthwise layer. The last axis keeps the frequencies 0 .. m - 1, and the others
/// -(m / 2) .. m - m / 2 - 1, in that order. Modes that the input is too small to have are dropped.
at::Tensor spectral_conv(const at::Tensor& input, const at::Tensor& weight,
                         const SpectralConvFuncOptions& options = {});

/// A ceiling on the error of that call against exact arithmetic. `grad_weight` is over the modes.
ErrorNorms spectral_conv_error_bound(const at::Tensor& input, const at::Tensor& weight,
                                     const SpectralConvFuncOptions& options = {},
                                     const at::Tensor& grad_output = {});

/// A layer's first weight: complex64 Gaussians that keep the kept modes' energy. Throws
/// c10::ValueError for a bad size.
at::Tensor spectral_conv_weight(int64_t in_channels, int64_t out_channels, at::IntArrayRef modes,
                                bool depthwise);

namespace nn {

template <size_t D>
struct SpectralConvOptions {
  SpectralConvOptions(int64_t in_channels, int64_t out_channels, torch::ExpandingArray<D> modes)
      : in_channels_(in_channels), out_channels_(out_channels), modes_(modes) {}

  TORCH_ARG(int64_t, in_channels);
  TORCH_ARG(int64_t, out_channels);
  TORCH_ARG(torch::ExpandingArray<D>, modes);
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(bool, depthwise) = false;
  TORCH_ARG(std::string, precision) = "auto";
};

template <size_t D>
class SpectralConvImpl : public torch::nn::Cloneable<SpectralConvImpl<D>> {
 public:
  SpectralConvImpl(int64_t in_channels, int64_t out_channels, torch::ExpandingArray<D> modes)
      : SpectralConvImpl(SpectralConvOptions<D>(in_channels, out_channels, modes)) {}

  explicit SpectralConvImpl(SpectralConvOptions<D> options) : options(std::move(options)) {
    SpectralConvImpl::reset();
  }

  void reset() override {
    check_settings(options.precision(), "auto");
    weight = this->register_parameter("weight", first_weight());
    bias = this->register_parameter(
        "bias",
        options.bias() ? weight.new_zeros(options.out_channels(), at::kFloat) : at::Tensor(),
        options.bias());
  }

  void reset_parameters() {
    weight.detach().copy_(first_weight());
    if (bias.defined()) bias.detach().zero_();
  }

  at::Tensor forward(const at::Tensor& input) {
    TORCH_CHECK_VALUE(input.dim() == D + 2, "input must have ", D + 2, " axes, but has the sizes ",
                      input.sym_sizes());
    return spectral_conv(input, weight,
                         SpectralConvFuncOptions().bias(bias).precision(options.precision()));
  }

  /// A real dtype would drop the weight's imaginary part, so that stays complex.
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override {
    const bool wide = c10::toRealValueType(dtype) == at::kDouble;
    weight.set_data(weight.to(device, wide ? at::kComplexDouble : at::kComplexFloat, non_blocking));
    if (bias.defined()) bias.set_data(bias.to(device, c10::toRealValueType(dtype), non_blocking));
  }
  void to(torch::Dtype dtype, bool non_blocking = false) override {
    to(weight.device(), dtype, non_blocking);
  }
  using torch::nn::Module::to;

  void pretty_print(std::ostream& stream) const override {
    stream << "halfwave::nn::SpectralConv" << D << "d(" << options.in_channels() << ", "
           << options.out_channels() << ", modes=" << options.modes()
           << (options.depthwise() ? ", depthwise" : "") << ", precision=" << options.precision()
           << ")";
  }

  SpectralConvOptions<D> options;
  at::Tensor weight;
  at::Tensor bias;

 private:
  [[nodiscard]] at::Tensor first_weight() const {
    return spectral_conv_weight(options.in_channels(), options.out_channels(), options.modes(),
                                options.depthwise());
  }
};

using SpectralConv1dOptions = SpectralConvOptions<1>;
using SpectralConv2dOptions = SpectralConvOptions<2>;
using SpectralConv3dOptions = SpectralConvOptions<3>;
using SpectralConv1dImpl = SpectralConvImpl<1>;
using SpectralConv2dImpl = SpectralConvImpl<2>;
using SpectralConv3dImpl = SpectralConvImpl<3>;
TORCH_MODULE(SpectralConv1d);
TORCH_MODULE(SpectralConv2d);
TORCH_MODULE(SpectralConv3d);

}  // namespace nn
}  // namespace halfwave

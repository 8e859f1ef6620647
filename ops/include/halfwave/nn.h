// Convolution modules, with the parameters and initialisation of torch::nn's.
#pragma once

#include <halfwave/functional.h>
#include <torch/expanding_array.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/pimpl.h>

#include <array>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>

namespace halfwave::nn {

/// torch::nn::ConvOptions, with "causal" padding, a precision and an algorithm.
template <size_t D>
struct ConvOptions {
  ConvOptions(int64_t in_channels, int64_t out_channels, torch::ExpandingArray<D> kernel_size)
      : in_channels_(in_channels), out_channels_(out_channels), kernel_size_(kernel_size) {}

  TORCH_ARG(int64_t, in_channels);
  TORCH_ARG(int64_t, out_channels);
  TORCH_ARG(torch::ExpandingArray<D>, kernel_size);
  TORCH_ARG(Extents, stride) = 1;
  TORCH_ARG(Padding, padding) = 0;
  TORCH_ARG(Extents, output_padding) = 0;  ///< Of a transposed convolution.
  TORCH_ARG(Extents, dilation) = 1;
  TORCH_ARG(int64_t, groups) = 1;
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(PaddingModeName, padding_mode) = "zeros";
  TORCH_ARG(std::string, precision) = "auto";
  TORCH_ARG(std::string, algorithm) = "auto";
};

namespace detail {

template <size_t D, bool Transposed, class Derived>
class ConvBase : public torch::nn::Cloneable<Derived> {
 public:
  void reset() override {
    check_settings(options.precision(), options.algorithm());
    const Stock stock = make_stock();
    weight = this->register_parameter("weight", stock.weight);
    bias = this->register_parameter("bias", stock.bias, options.bias());
  }

  void reset_parameters() {
    const Stock stock = make_stock();
    weight.detach().copy_(stock.weight.detach());
    if (bias.defined()) bias.detach().copy_(stock.bias.detach());
  }

  /// What forward passes to the function, for use with explain and error_bound.
  [[nodiscard]] ConvFuncOptions function_options() const {
    return ConvFuncOptions()
        .bias(bias)
        .stride(options.stride())
        .padding(options.padding())
        .output_padding(options.output_padding())
        .transposed(Transposed)
        .dilation(options.dilation())
        .groups(options.groups())
        .padding_mode(options.padding_mode())
        .precision(options.precision())
        .algorithm(options.algorithm());
  }

  void pretty_print(std::ostream& stream) const override {
    stream << "halfwave::nn::Conv" << (Transposed ? "Transpose" : "") << D << "d("
           << options.in_channels() << ", " << options.out_channels()
           << ", kernel_size=" << options.kernel_size() << ", groups=" << options.groups()
           << ", precision=" << options.precision() << ", algorithm=" << options.algorithm() << ")";
  }

  ConvOptions<D> options;
  at::Tensor weight;
  at::Tensor bias;

 private:
  friend Derived;

  explicit ConvBase(ConvOptions<D> options) : options(std::move(options)) { ConvBase::reset(); }

  using Stock = std::tuple_element_t<
      D - 1 + (Transposed ? 3 : 0),
      std::tuple<torch::nn::Conv1dImpl, torch::nn::Conv2dImpl, torch::nn::Conv3dImpl,
                 torch::nn::ConvTranspose1dImpl, torch::nn::ConvTranspose2dImpl,
                 torch::nn::ConvTranspose3dImpl>>;
  using StockOptions =
      std::conditional_t<Transposed, torch::nn::ConvTransposeOptions<D>, torch::nn::ConvOptions<D>>;

  // torch's own module draws the parameters, so that one seed gives both the same weights.
  [[nodiscard]] Stock make_stock() const {
    return Stock(StockOptions(options.in_channels(), options.out_channels(), options.kernel_size())
                     .groups(options.groups())
                     .bias(options.bias()));
  }
};

}  // namespace detail

template <size_t D>
class ConvImpl : public detail::ConvBase<D, false, ConvImpl<D>> {
 public:
  ConvImpl(int64_t in_channels, int64_t out_channels, torch::ExpandingArray<D> kernel_size)
      : ConvImpl(ConvOptions<D>(in_channels, out_channels, kernel_size)) {}

  explicit ConvImpl(ConvOptions<D> options) : ConvImpl::ConvBase(std::move(options)) {}

  at::Tensor forward(const at::Tensor& input) {
    constexpr auto convolve = std::array{&conv1d, &conv2d, &conv3d}[D - 1];
    return convolve(input, this->weight, this->function_options());
  }
};

template <size_t D>
class ConvTransposeImpl : public detail::ConvBase<D, true, ConvTransposeImpl<D>> {
 public:
  ConvTransposeImpl(int64_t in_channels, int64_t out_channels, torch::ExpandingArray<D> kernel_size)
      : ConvTransposeImpl(ConvOptions<D>(in_channels, out_channels, kernel_size)) {}

  explicit ConvTransposeImpl(ConvOptions<D> options)
      : ConvTransposeImpl::ConvBase(std::move(options)) {}

  /// `output_size`, with or without the leading axes, takes the place of the output padding.
  at::Tensor forward(const at::Tensor& input,
                     const std::optional<at::IntArrayRef>& output_size = std::nullopt) {
    constexpr auto convolve =
        std::array{&conv_transpose1d, &conv_transpose2d, &conv_transpose3d}[D - 1];
    ConvFuncOptions options = this->function_options();
    if (output_size) {
      options.output_padding(output_padding_for(input, this->weight, options, *output_size));
    }
    return convolve(input, this->weight, options);
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(std::optional<at::IntArrayRef>())})
};

using Conv1dOptions = ConvOptions<1>;
using Conv2dOptions = ConvOptions<2>;
using Conv3dOptions = ConvOptions<3>;
using Conv1dImpl = ConvImpl<1>;
using Conv2dImpl = ConvImpl<2>;
using Conv3dImpl = ConvImpl<3>;
TORCH_MODULE(Conv1d);
TORCH_MODULE(Conv2d);
TORCH_MODULE(Conv3d);

using ConvTranspose1dOptions = ConvOptions<1>;
using ConvTranspose2dOptions = ConvOptions<2>;
using ConvTranspose3dOptions = ConvOptions<3>;
using ConvTranspose1dImpl = ConvTransposeImpl<1>;
using ConvTranspose2dImpl = ConvTransposeImpl<2>;
using ConvTranspose3dImpl = ConvTransposeImpl<3>;
TORCH_MODULE(ConvTranspose1d);
TORCH_MODULE(ConvTranspose2d);
TORCH_MODULE(ConvTranspose3d);

}  // namespace halfwave::nn

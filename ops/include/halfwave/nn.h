// Convolution modules, with the parameters and initialisation of torch::nn's.
#pragma once

#include <halfwave/functional.h>
#include <torch/expanding_array.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/pimpl.h>

#include <array>
#include <string>
#include <tuple>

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
  TORCH_ARG(Extents, dilation) = 1;
  TORCH_ARG(int64_t, groups) = 1;
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(std::string, padding_mode) = "zeros";
  TORCH_ARG(std::string, precision) = "auto";
  TORCH_ARG(std::string, algorithm) = "auto";
};

template <size_t D>
class ConvImpl : public torch::nn::Cloneable<ConvImpl<D>> {
 public:
  ConvImpl(int64_t in_channels, int64_t out_channels, torch::ExpandingArray<D> kernel_size)
      : ConvImpl(ConvOptions<D>(in_channels, out_channels, kernel_size)) {}

  explicit ConvImpl(ConvOptions<D> options) : options(std::move(options)) { ConvImpl::reset(); }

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
        .dilation(options.dilation())
        .groups(options.groups())
        .padding_mode(options.padding_mode())
        .precision(options.precision())
        .algorithm(options.algorithm());
  }

  at::Tensor forward(const at::Tensor& input) {
    constexpr auto convolve = std::array{&conv1d, &conv2d, &conv3d}[D - 1];
    return convolve(input, weight, function_options());
  }

  void pretty_print(std::ostream& stream) const override {
    stream << "halfwave::nn::Conv" << D << "d(" << options.in_channels() << ", "
           << options.out_channels() << ", kernel_size=" << options.kernel_size()
           << ", groups=" << options.groups() << ", precision=" << options.precision()
           << ", algorithm=" << options.algorithm() << ")";
  }

  ConvOptions<D> options;
  at::Tensor weight;
  at::Tensor bias;

 private:
  using Stock = std::tuple_element_t<
      D - 1, std::tuple<torch::nn::Conv1dImpl, torch::nn::Conv2dImpl, torch::nn::Conv3dImpl>>;

  // torch's own module draws the parameters, so that one seed gives both the same weights.
  [[nodiscard]] Stock make_stock() const {
    return Stock(torch::nn::ConvOptions<D>(options.in_channels(), options.out_channels(),
                                           options.kernel_size())
                     .groups(options.groups())
                     .bias(options.bias()));
  }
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

}  // namespace halfwave::nn

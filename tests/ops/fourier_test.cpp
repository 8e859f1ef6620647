// The C++ face of the transforms and of the Fourier layers. tests/python has the rest.
#include <halfwave/fft.h>
#include <halfwave/spectral_conv.h>

#include "tests/ops/support.h"

namespace halfwave::test {
namespace {

double distance(const at::Tensor& actual, const at::Tensor& exact) {
  REQUIRE(actual.sizes() == exact.sizes());
  return actual.sub(exact).norm().div(exact.norm()).item<double>();
}

TEST_CASE("The transforms take torch::fft's arguments in C++") {
  at::manual_seed(0);
  const at::Tensor input = at::randn({6, 7, 10});
  const at::Tensor wide = input.to(at::kDouble);
  CHECK(distance(fft::rfft(input, fft::FftOptions().n(9).dim(1).norm("ortho")),
                 at::fft_rfft(wide, 9, 1, "ortho")) < 1e-6);
  CHECK(distance(fft::fftn(input), at::fft_fftn(wide)) < 1e-6);

  const auto options = fft::FftOptions().s({{7, 6}}).dims({{1, 0}}).precision("fp16");
  const double error = distance(fft::irfft2(fft::rfft2(input, options), options), wide);
  CHECK(error > 1e-5);
  CHECK(error < 2e-3);
  CHECK_THROWS_AS(fft::rfft2(input, fft::FftOptions().n(4)), c10::ValueError);
  CHECK_THROWS_AS(fft::rfft(input, fft::FftOptions().dim(3)), c10::IndexError);
}

TEST_CASE("A Fourier layer trains in C++, and has a bound") {
  at::manual_seed(0);
  nn::SpectralConv1d layer(3, 4, 5);
  layer->bias.detach().normal_();
  const at::Tensor input = at::randn({2, 3, 21});
  const at::Tensor weight = layer->weight.detach().to(at::kComplexDouble).requires_grad_();
  const at::Tensor modes = at::fft_rfft(input.to(at::kDouble)).narrow(2, 0, 5);
  const at::Tensor exact =
      at::fft_irfft(at::einsum("bim,iom->bom", {modes, weight}), 21).add(layer->bias.unsqueeze(1));
  const at::Tensor output = layer(input);
  CHECK(distance(output, exact) < 1e-6);
  const ErrorNorms bound =
      spectral_conv_error_bound(input, layer->weight, SpectralConvFuncOptions().bias(layer->bias));
  CHECK(output.sub(exact).norm(2, -1).le(bound.output).all().item<bool>());

  output.square().sum().backward();
  exact.square().sum().backward();
  CHECK(distance(layer->weight.grad(), weight.grad()) < 2e-6);

  layer->to(at::kBFloat16);
  CHECK(layer->weight.equal(weight.to(at::kComplexFloat)));
  CHECK(layer(input.to(at::kBFloat16)).scalar_type() == at::kBFloat16);
  CHECK_THROWS_AS(nn::SpectralConv2d(3, 4, 0), c10::ValueError);
}

}  // namespace
}  // namespace halfwave::test

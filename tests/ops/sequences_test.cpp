// The C++ face of long_conv and of streams. tests/python has the wider suite.
#include <halfwave/sequences.h>
#include <halfwave/streaming.h>

#include "tests/ops/support.h"

namespace halfwave::test {
namespace {

at::Tensor causal_reference(const at::Tensor& input, const at::Tensor& kernel) {
  const at::Tensor padded = at::constant_pad_nd(input.to(at::kDouble), {kernel.size(1) - 1, 0});
  const at::Tensor weight = kernel.to(at::kDouble).flip(1).unsqueeze(1);
  return at::conv1d(padded, weight, {}, 1, at::IntArrayRef{0}, 1, kernel.size(0));
}

bool is_within(const at::Tensor& result, const at::Tensor& exact, const ErrorNorms& bound) {
  return (result - exact).norm(2, 2).le(bound.output).all().item<bool>();
}

}  // namespace

TEST_CASE("long_conv takes its operands as options", "[sequences]") {
  at::manual_seed(0);
  const at::Tensor input = at::randn({2, 3, 300});
  const at::Tensor kernel = at::randn({3, 200});
  auto options = LongConvFuncOptions()
                     .pregate(at::randn_like(input))
                     .postgate(at::randn_like(input))
                     .skip(at::randn({3}))
                     .algorithm("fft");
  const at::Tensor signal = input.to(at::kDouble) * options.pregate();
  const at::Tensor exact = options.postgate() * (causal_reference(signal, kernel) +
                                                 options.skip().view({3, 1}) * signal);
  for (const char* mode : {"causal", "strict"}) {
    const at::Tensor output = long_conv(input, kernel, options.mode(mode));
    REQUIRE(relative_error(output, exact) < 2e-6);
    REQUIRE(is_within(output, exact, long_conv_error_bound(input, kernel, options)));
  }
  REQUIRE(relative_error(long_conv(input, kernel, options.mode("circular")), exact) > 0.1);
  REQUIRE_THROWS_AS(long_conv(input, kernel, options.mode("full")), c10::ValueError);
}

TEST_CASE("A stream gives the one-shot result, and its clone begins anew", "[sequences]") {
  at::manual_seed(0);
  const at::Tensor input = at::randn({2, 3, 2000});
  const at::Tensor kernel = at::randn({3, 500});
  const at::Tensor exact = causal_reference(input, kernel);
  const auto streamed = [&](nn::StreamingConv1dImpl& stream) {
    std::vector<at::Tensor> outputs;
    for (const at::Tensor& chunk : input.split(37, 2)) outputs.push_back(stream.forward(chunk));
    return at::cat(outputs, 2);
  };

  nn::StreamingConv1d stream(kernel);
  const at::Tensor output = streamed(*stream);
  REQUIRE(relative_error(output, exact) < 2e-6);
  REQUIRE(is_within(output, exact, stream->error_bound(input)));
  REQUIRE_THROWS_AS(stream(input.slice(0, 1)), c10::Error);

  const auto clone = std::dynamic_pointer_cast<nn::StreamingConv1dImpl>(stream->clone());
  clone->to(at::kDouble);
  REQUIRE(relative_error(clone->forward(input.to(at::kDouble)), exact) < 1e-13);
  stream->reset();
  REQUIRE(streamed(*stream).equal(output));
}

}  // namespace halfwave::test

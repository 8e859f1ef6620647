// The C++ API: modules, explain, round_to, derivatives and errors.
#include <halfwave/halfwave.h>
#include <torch/csrc/autograd/autograd.h>

#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/ops/support.h"

namespace halfwave::test {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("A module has torch's parameters, and convolves as the function does") {
  at::manual_seed(3);
  const torch::nn::Conv2d stock(1, 6, 5);
  at::manual_seed(3);
  nn::Conv2d module(nn::Conv2dOptions(1, 6, 5).padding("causal").algorithm("vendor"));
  CHECK(module->weight.equal(stock->weight));
  CHECK(module->bias.equal(stock->bias));
  CHECK(module->named_parameters().keys() == stock->named_parameters().keys());

  const Call call{at::randn({2, 1, 9, 9}), module->weight, module->function_options(),
                  at::randn({2, 6, 9, 9})};
  CHECK(relative_error(module(call.input), call.reference()[0]) < 2e-6);
  CHECK(module(call.input[0]).sizes() == at::IntArrayRef({6, 9, 9}));
  const auto copy = std::dynamic_pointer_cast<nn::Conv2dImpl>(module->clone());
  module->reset_parameters();
  CHECK(relative_error(copy->forward(call.input), module(call.input)) > 0.1);
  CHECK(copy->weight.equal(stock->weight));

  CHECK(nn::Conv1d(nn::Conv1dOptions(2, 2, 3).bias(false))->parameters().size() == 1);
  CHECK(nn::Conv3d(2, 4, 3)(at::ones({1, 2, 4, 4, 4})).sizes() == at::IntArrayRef({1, 4, 2, 2, 2}));
  CHECK_THROWS_AS(nn::Conv1d(nn::Conv1dOptions(2, 2, 3).precision("fp15")), c10::ValueError);
}

TEST_CASE("A transposed module is torch's") {
  at::manual_seed(3);
  torch::nn::ConvTranspose2d stock(torch::nn::ConvTranspose2dOptions(2, 3, 4).stride(3).padding(1));
  at::manual_seed(3);
  nn::ConvTranspose2d module(
      nn::ConvTranspose2dOptions(2, 3, 4).stride(3).padding(1).algorithm("vendor"));
  const at::Tensor x = at::randn({2, 2, 5, 5});
  const std::vector<int64_t> sizes{16, 15};
  CHECK(relative_error(module(x), stock(x)) < 2e-6);
  CHECK(relative_error(module->forward(x, sizes), stock->forward(x, sizes)) < 2e-6);
  CHECK_THROWS_WITH(module->forward(x, at::IntArrayRef{17, 15}), ContainsSubstring("14 to 16"));
  CHECK(error_bound(x, module->weight, module->function_options()).output.size(1) == 3);
  CHECK_THROWS_WITH(halfwave::conv2d(x, module->weight, ConvTranspose2dFuncOptions()),
                    ContainsSubstring("transposed"));
}

TEMPLATE_TEST_CASE("Second derivatives are torch's", "", CpuVendor, CpuSimulated, GpuFused) {
  const Variant variant = TestType::all().front();
  const Call call = depthwise({3, 8, 12, 12}, {5, 5}).as(variant);
  const auto penalty_gradients = [&](at::ScalarType dtype, auto convolve) {
    const auto leaf = [&](const at::Tensor& values) {
      return values.div(4).to(dtype).requires_grad_();
    };
    const std::vector leaves{leaf(call.input), leaf(call.weight), leaf(call.grad_output)};
    const auto first = torch::autograd::grad({convolve(leaves[0], leaves[1])},
                                             {leaves[0], leaves[1]}, {leaves[2]}, true, true);
    return torch::autograd::grad(first, leaves,
                                 {call.input.flip(0).to(dtype), call.weight.flip(0).to(dtype)});
  };
  const auto ours = penalty_gradients(variant.dtype, [&](const at::Tensor& x, const at::Tensor& w) {
    return conv2d(x, w, call.options);
  });
  const auto exact = penalty_gradients(at::kDouble, [](const at::Tensor& x, const at::Tensor& w) {
    return at::conv2d(x, w, {}, 1, 2, 1, 8);
  });
  for (size_t i = 0; i < exact.size(); ++i)
    CHECK(relative_error(ours[i], exact[i]) < variant.limit());
}

TEST_CASE("explain names the engine, the precision and the sizes") {
  const auto on = [](at::Device device, const char* precision, const char* algorithm) {
    const auto options = at::device(device).dtype(at::kBFloat16);
    return explain(
        at::empty({8, 16, 56, 56}, options), at::empty({16, 1, 31, 31}, options),
        ConvFuncOptions().groups(16).padding("same").precision(precision).algorithm(algorithm));
  };
  const Explanation fused = on(at::kMeta, "auto", "fft");
  CHECK(fused.engine == "fused");
  CHECK(fused.precision == "fp16");
  CHECK(fused.sizes == std::vector<int64_t>{72, 80});
  CHECK(on(at::kCPU, "auto", "fft").precision == "fp32");
  CHECK_THAT(on(at::kCPU, "fp16", "auto").summary, ContainsSubstring("simulated"));
  CHECK_THROWS_WITH(on(at::kCPU, "fp16", "fused"), ContainsSubstring("needs a GPU"));
}

TEST_CASE("The options take torch's constants") {
  const at::Tensor input = at::randn({1, 2, 9, 9});
  torch::nn::Conv2d stock(
      torch::nn::Conv2dOptions(2, 3, 3).padding(torch::kSame).padding_mode(torch::kReflect));
  stock->to(at::kDouble);
  nn::Conv2d ours(nn::Conv2dOptions(2, 3, 3).padding(torch::kSame).padding_mode(torch::kReflect));
  ours->weight.detach().copy_(stock->weight.detach());
  ours->bias.detach().copy_(stock->bias.detach());
  CHECK(relative_error(ours(input), stock(input.to(at::kDouble))) < 1e-6);
  CHECK(ConvFuncOptions().padding(torch::kValid).padding().rule == "valid");
  CHECK(ConvFuncOptions().padding_mode(torch::kZeros).padding_mode() == "zeros");
  CHECK(ConvFuncOptions().padding_mode(torch::kReplicate).padding_mode() == "replicate");
  CHECK(ConvFuncOptions().padding_mode(torch::kCircular).padding_mode() == "circular");
}

TEST_CASE("auto goes direct where a transform would be too large") {
  const auto engine = [](at::IntArrayRef input, at::IntArrayRef weight) {
    return explain(at::empty(input, at::kMeta), at::empty(weight, at::kMeta)).engine;
  };
  CHECK(engine({1, 1, 1400, 1400, 1400}, {2, 1, 31, 31, 31}) == "direct");
  // A part of the filter meets a window of under 2^31 values.
  CHECK(engine({1, 1, 1300, 1300, 1300}, {2, 1, 31, 31, 31}) == "staged");
  CHECK(engine({1, 1, 512, 512, 512}, {2, 1, 3, 201, 201}) == "staged");
  CHECK(engine({1, 1, 512, 512, 512}, {2, 1, 31, 31, 31}) == "staged");
}

TEST_CASE("Direct fp32 leaves torch's precision flags as they were") {
  using at::Float32Op, at::Float32Precision;
  constexpr auto kBackend = at::Float32Backend::MKLDNN;
  at::Context& flags = at::globalContext();
  flags.setFloat32Precision(kBackend, Float32Op::ALL, Float32Precision::BF16);
  check_accuracy(depthwise({2, 4, 9, 9}, {3, 3}), {at::kCPU, "direct", "fp32", at::kFloat});
  CHECK(flags.float32Precision(kBackend, Float32Op::CONV) == Float32Precision::BF16);
  flags.setFloat32Precision(kBackend, Float32Op::ALL, Float32Precision::NONE);
  CHECK(flags.float32Precision(kBackend, Float32Op::CONV) == Float32Precision::NONE);
}

TEST_CASE("Direct fp32 is not TF32 on a GPU") {
  const Variant fp32 = GpuDirect::all().at(1);
  const Call call = Call{at::randn({8, 64, 16, 16}), at::randn({64, 64, 3, 3}), {}}.as(fp32);
  REQUIRE(at::globalContext().allowTF32CuDNN(at::Float32Op::CONV));
  const Results results = call.run();
  const Results exact = call.reference();
  for (size_t i = 0; i < 3; ++i) CHECK(relative_error(results[i], exact[i]) < 1e-5);
  CHECK(at::globalContext().allowTF32CuDNN(at::Float32Op::CONV));
}

TEST_CASE("A wrong argument is named with its value") {
  const at::Tensor x = at::ones({2, 4, 8});
  const at::Tensor w = at::ones({4, 4, 3});
  using Options = ConvFuncOptions;
  CHECK_THROWS_WITH(conv1d(x, w, Options().stride(0)),
                    ContainsSubstring("stride") && ContainsSubstring("got 0"));
  CHECK_THROWS_WITH(conv1d(x, w, Options().padding(-2)),
                    ContainsSubstring("padding") && ContainsSubstring("-2"));
  CHECK_THROWS_WITH(conv1d(x, w, Options().groups(3)), ContainsSubstring("groups=3"));
  CHECK_THROWS_WITH(conv1d(x, w, Options().dilation(9)), ContainsSubstring("dilation [9]"));
  CHECK_THROWS_WITH(halfwave::conv2d(x, w), ContainsSubstring("weight must have 4 dimensions"));
  CHECK_THROWS_AS(conv1d(x, w, Options().algorithm("winograd")), c10::ValueError);
  CHECK_THROWS_WITH(conv1d(x, w, Options().padding((1 << 30) + 8).algorithm("fft")),
                    ContainsSubstring("points"));
}

TEMPLATE_TEST_CASE("round_to agrees with torch's casts, bit for bit", "", CpuSimulated,
                   GpuSimulated) {
  const at::DeviceType device = TestType::all().front().device;
  // Random bits cover subnormals, infinities and NaNs; clearing the low ones makes ties.
  const at::Tensor bits = at::randint(INT32_MIN, INT32_MAX, {100001}, at::kInt);
  const at::Tensor values =
      at::cat({bits, bits.bitwise_and(~0xfff), bits.bitwise_and(~0x7fff)}).view(at::kFloat);
  for (const auto& [format, dtype] : {std::pair{"fp16", at::kHalf},
                                      {"bf16", at::kBFloat16},
                                      {"e5m2", at::kFloat8_e5m2},
                                      {"fp32", at::kFloat}}) {
    for (const at::ScalarType held_in : {at::kFloat, at::kDouble}) {
      INFO(format << " in " << held_in);
      const at::Tensor rounded = round_to(values.to(device, held_in), format).cpu();
      CHECK(rounded.allclose(values.to(dtype).to(held_in), 0, 0, /*equal_nan=*/true));
    }
  }
  const at::Tensor edges =
      line({240, 247, 248, -0x1p-9, 0x1p-10, 0x1.1p-10, 1.0625, 1.1875}).to(device);
  CHECK(
      round_to(edges, "e4m3").cpu().equal(line({240, 240, INFINITY, -0x1p-9, 0, 0x1p-9, 1, 1.25})));
}

}  // namespace
}  // namespace halfwave::test

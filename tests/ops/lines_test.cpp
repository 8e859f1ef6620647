// Depthwise 1-D convolution on the line kernels, and on their simulation.
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <limits>

#include "tests/ops/support.h"

namespace halfwave::test {
namespace {

template <at::DeviceType Device, int Algorithm>
struct LineEngine {
  static Variant with(const char* precision, at::ScalarType dtype) {
    if (Device == at::kCUDA) require_gpu();
    at::manual_seed(0);
    return {Device, std::array{"simulated", "fused", "staged"}[Algorithm], precision, dtype};
  }
};

struct Simulated : LineEngine<at::kCPU, 0> {};
struct Fused : LineEngine<at::kCUDA, 1> {};
struct Staged : LineEngine<at::kCUDA, 2> {};

#define LINE_ENGINES Simulated, Fused, Staged

// Scaled so that no result overflows fp16.
Call lines(at::IntArrayRef sizes, int64_t taps, const Padding& padding = "causal") {
  Call call = depthwise(sizes, {taps}, padding);
  call.weight = call.weight.div(std::sqrt(taps));
  call.options.bias(at::randn(sizes[1], at::kDouble));
  return call;
}

// For filters that direct convolution would take too long over.
Results by_fft_in_float64(const Call& call) {
  return call.as({call.input.device().type(), "vendor", "fp64", at::kDouble}).run();
}

void check_accuracy_and_bound(const Call& shape, const Variant& variant) {
  const Call call = shape.as(variant);
  INFO(variant << ": " << call);
  const Results results = call.run();
  const Results exact = call.weight.size(2) > 2048 ? by_fft_in_float64(call) : call.reference();
  check_results(results, exact, variant);
  check_bound(call, error_norms(results, exact));
}

TEMPLATE_TEST_CASE("Lines: causal filters for one warp", "", Simulated, Fused) {
  for (const int64_t length : {1, 256, 500, 1024}) {
    check_accuracy_and_bound(lines({3, 2, length}, length), TestType::with("fp16", at::kHalf));
  }
}

TEMPLATE_TEST_CASE("Lines: causal filters for a warp group", "", Simulated, Fused) {
  for (const int64_t length : {2047, 4096, 8192}) {
    check_accuracy_and_bound(lines({3, 2, length}, length), TestType::with("fp16", at::kHalf));
  }
}

TEMPLATE_TEST_CASE("Lines: filters too long for the chip", "", Simulated, Staged) {
  const Variant variant = TestType::with("fp16", at::kBFloat16);
  check_accuracy_and_bound(lines({3, 2, 16384}, 16384), variant);
  check_accuracy_and_bound(lines({1, 2, 40001}, 39999, "same"), variant);
}

TEMPLATE_TEST_CASE("Lines: millions of taps", "", Staged) {
  const Variant variant = TestType::with("fp16", at::kBFloat16);
  check_accuracy_and_bound(lines({1, 3, 1 << 20}, 1 << 20), variant);
  check_accuracy_and_bound(lines({1, 1, 1 << 22}, 1 << 22), variant);
}

TEMPLATE_TEST_CASE("Lines: fp16 errs by under 1e-3 at any length", "", Staged) {
  const Variant variant = TestType::with("auto", at::kHalf);
  for (const int64_t length : {1 << 20, 3 << 20, 1 << 22, 1 << 24}) {
    Call call = lines({1, 1, length}, length);
    call.options.bias(at::Tensor());
    call = call.as(variant);
    const Results results = call.run();
    const Results exact = by_fft_in_float64(call);
    CAPTURE(length);
    for (size_t i = 0; i < 3; ++i) CHECK(relative_error(results[i], exact[i]) < 1e-3);
  }
}

TEMPLATE_TEST_CASE("Lines: tiles, odd lengths and views", "", LINE_ENGINES) {
  const Variant variant = TestType::with("fp16", at::kBFloat16);
  Call odd = lines({2, 3, 14113}, 65, "same").as(variant);
  check_accuracy_and_bound(odd, variant);
  check_accuracy_and_bound({odd.input.slice(2, 1), odd.weight, odd.options}, variant);
  odd.input = odd.input.transpose(1, 2).contiguous().transpose(1, 2);
  check_accuracy_and_bound(odd, variant);
}

TEMPLATE_TEST_CASE("Lines: every padding", "", LINE_ENGINES) {
  const Variant variant = TestType::with("fp16", at::kBFloat16);
  check_accuracy_and_bound(lines({2, 3, 3001}, 30, "valid"), variant);
  check_accuracy_and_bound(lines({2, 3, 3001}, 30, 77), variant);
  for (const char* padding : {"same", "causal"}) {
    Call circular = lines({2, 3, 1001}, 700, padding);
    circular.options.padding_mode("circular");
    check_accuracy_and_bound(circular, variant);
  }
}

TEMPLATE_TEST_CASE("Lines: strides, dilations and paddings that repeat samples", "", LINE_ENGINES) {
  const Variant variant = TestType::with("fp16", at::kHalf);
  for (const char* mode : {"zeros", "reflect", "replicate", "circular"}) {
    Call call = lines({2, 3, 3001}, 30, 77);
    call.options.padding_mode(mode).stride(3).dilation(2);
    check_accuracy_and_bound(call, variant);
  }
  Call cyclic = lines({2, 3, 1001}, 31, 45);
  cyclic.options.padding_mode("circular").stride(2).dilation(3);
  check_accuracy_and_bound(cyclic, variant);
}

TEMPLATE_TEST_CASE("Lines: small cases with known results", "", LINE_ENGINES) {
  const Variant variant = TestType::with("fp16", at::kHalf);
  const auto call_of = [&](const at::Tensor& input, const at::Tensor& taps,
                           const Padding& padding) {
    return Call{input.view({1, 1, -1}), taps.view({1, 1, -1}), ConvFuncOptions().padding(padding)}
        .as(variant);
  };
  const auto check = [&](const at::Tensor& result, const at::Tensor& exact) {
    CHECK(relative_error(result.flatten(), exact) < variant.limit());
  };
  const Call ones = call_of(at::ones(16), at::ones(5), 4);
  ones.grad_output.fill_(1);
  check(ones.run()[1], at::full(16, 5.0));
  check(ones.run()[2], at::full(5, 16.0));
  check(call_of(line({1, 2, 3, 4, 5}), line({1, 10}), "same").forward(), line({21, 32, 43, 54, 5}));
  Call mean = call_of(at::full(16384, 5.0), at::full(64, 1.0 / 64), "same");
  mean.options.padding_mode("circular");
  check(mean.forward(), at::full(16384, 5.0));

  const Call longer = lines({4, 8, 5}, 128).as(variant);
  check_results(longer.run(), longer.reference(), variant);
  CHECK(lines({0, 2, 16}, 5, "valid").as(variant).run()[2].eq(0).all().template item<bool>());
}

TEMPLATE_TEST_CASE("Lines: fp32 by split operands", "", Fused, Staged) {
  check_accuracy_and_bound(lines({3, 5, 1024}, 1024), TestType::with("fp32", at::kFloat));
  check_accuracy_and_bound(lines({2, 2, 9001}, 1801), TestType::with("fp32", at::kFloat));
}

TEMPLATE_TEST_CASE("Lines: each gradient can be had alone", "", LINE_ENGINES) {
  const Variant variant = TestType::with("fp16", at::kHalf);
  const Call call = lines({3, 2, 256}, 256).as(variant);
  const Results exact = call.reference();
  for (const size_t i : {1, 2}) {
    Call alone = call;
    at::Tensor& leaf = i == 1 ? alone.input : alone.weight;
    leaf = leaf.detach().requires_grad_();
    alone.forward().backward(call.grad_output);
    CHECK(relative_error(leaf.grad(), exact[i]) < variant.limit());
  }
}

TEMPLATE_TEST_CASE("Lines: each item keeps its relative error, whatever its size", "",
                   LINE_ENGINES) {
  const Variant variant = TestType::with("fp16", at::kBFloat16);
  Call call = lines({4, 2, 4096}, 4096);
  call.options.bias(at::Tensor());
  call.input = call.input.mul(line({1e-20, 1e20, 1, 0}).view({4, 1, 1}));
  call = call.as(variant);
  const Results results = call.run();
  const Results exact = by_fft_in_float64(call);
  for (int item = 0; item < 3; ++item)
    CHECK(relative_error(results[0][item], exact[0][item]) < variant.limit());
  CHECK(results[0][3].eq(0).all().template item<bool>());
  CHECK(relative_error(results[2], exact[2]) < variant.limit());
}

TEMPLATE_TEST_CASE("Lines: the bound holds on a constant, a tone and an impulse", "",
                   LINE_ENGINES) {
  const Variant variant = TestType::with("fp16", at::kHalf);
  const at::Tensor time = at::arange(4096, at::kDouble);
  for (const at::Tensor& signal :
       {at::ones_like(time), time.mul(0.7).cos(), time.eq(37).mul(1.0)}) {
    Call call = lines({2, 2, 4096}, 4096);
    call.input = signal.mul(8).expand_as(call.input);
    call.weight = signal.flip(0).div(8).expand_as(call.weight);
    call.grad_output = signal.div(8).expand_as(call.input);
    check_accuracy_and_bound(call, variant);
  }
}

TEMPLATE_TEST_CASE("Lines: a NaN or infinity stays in its line, and never becomes finite", "",
                   LINE_ENGINES) {
  const Call clean = lines({8, 4, 256}, 256).as(TestType::with("fp16", at::kHalf));
  const Results before = clean.run();
  for (const double poison : {std::nan(""), std::numeric_limits<double>::infinity()}) {
    const Call call{clean.input.clone(), clean.weight, clean.options, clean.grad_output.clone()};
    call.input[3][1][25].fill_(poison);
    call.grad_output[3][1][40].fill_(poison);
    const Results after = call.run();
    for (size_t i = 0; i < 3; ++i) {
      const auto own = [&](const at::Tensor& result) { return i < 2 ? result[3][1] : result[1]; };
      CHECK_FALSE(own(after[i]).isfinite().any().template item<bool>());
      own(after[i]).copy_(own(before[i]));
      CHECK(after[i].equal(before[i]));
    }
  }
}

TEMPLATE_TEST_CASE("Lines: repeated calls give the same bits", "", Fused, Staged) {
  const Variant variant = TestType::with("fp16", at::kHalf);
  for (const int64_t taps : {257, 4096}) {
    const Call call = lines({8, 111, 4096}, taps).as(variant);
    const Results first = call.run();
    check_results(first, by_fft_in_float64(call), variant);
    for (int repeat = 0; repeat < 100; ++repeat) {
      const Results again = call.run();
      for (size_t i = 0; i < first.size(); ++i) REQUIRE(again[i].equal(first[i]));
    }
  }
}

TEMPLATE_TEST_CASE("Lines: a small workspace changes no bit of an item", "", Staged) {
  const Variant variant = TestType::with("fp16", at::kBFloat16);
  const Call call = lines({5, 3, 16384}, 16384).as(variant);
  const Results whole = call.run();
  for (const int64_t limit : {1 << 20, 1 << 19, 1}) {
    const int64_t before = set_workspace_limit(limit);
    const Results chunks = call.run();
    set_workspace_limit(before);
    CHECK(chunks[0].equal(whole[0]));
    CHECK(chunks[1].equal(whole[1]));
    check_results(chunks, by_fft_in_float64(call), variant);
  }
}

TEMPLATE_TEST_CASE("Lines: tensors may have more than 2^31 elements", "", Fused) {
  const Variant variant = TestType::with("fp16", at::kBFloat16);
  const auto options = at::device(variant.device).dtype(variant.dtype);
  Call call{at::randn({140000, 4, 4096}, options), at::ones({4, 1, 1}, options),
            ConvFuncOptions().groups(4).algorithm(variant.algorithm)};
  call.grad_output = call.input;
  const Results results = call.run();
  for (const int64_t first : {0, 135000}) {
    for (const size_t i : {0, 1}) {
      CHECK(relative_error(results[i].narrow(0, first, 5000), call.input.narrow(0, first, 5000)) <
            variant.limit());
    }
  }
  CHECK(relative_error(results[2], at::full_like(results[2], 140000.0 * 4096)) < variant.limit());
}

TEMPLATE_TEST_CASE("Lines: the simulation and the estimate predict the error", "", Fused, Staged) {
  const Variant variant = TestType::with("fp16", at::kHalf);
  const int64_t length = variant.algorithm == "fused" ? 4096 : 65536;
  Call call = lines({4, 4, length}, length).as(variant);
  const Results exact = by_fft_in_float64(call);
  const Norms errors = error_norms(call.run(), exact);
  const Norms estimates = predicted(error_estimate, call);
  call.options.algorithm("simulated");
  const Norms simulated = error_norms(call.run(), exact);
  for (size_t i = 0; i < errors.size(); ++i) {
    const auto ratio = [&](const Norms& other) {
      return other[i].norm().div(errors[i].norm()).template item<double>();
    };
    CHECK_THAT(ratio(simulated), Catch::Matchers::WithinAbs(1, 0.05));
    CHECK_THAT(ratio(estimates), Catch::Matchers::WithinAbs(1, 0.25));
  }
}

TEMPLATE_TEST_CASE("Lines: what the kernels do not serve is refused with the reason", "", Fused) {
  using Catch::Matchers::ContainsSubstring;
  const Variant variant = TestType::with("fp16", at::kHalf);
  CHECK_THROWS_WITH(lines({1, 1, 65536}, 65536).as(variant).forward(),
                    ContainsSubstring("too long for the chip"));
}

}  // namespace
}  // namespace halfwave::test

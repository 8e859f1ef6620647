// Inputs of the kinds that have broken other FFT convolutions.
#include <catch2/generators/catch_generators.hpp>
#include <limits>

#include "tests/ops/support.h"

namespace halfwave::test {
namespace {

// Runs `check` on each variant with these tensors that can take the call.
template <class Engine, class Check>
void for_dtype(at::ScalarType dtype, const std::vector<Call>& calls, Check check) {
  int checked = 0;
  for (const Variant& variant : Engine::all()) {
    for (const Call& call : calls) {
      if (variant.dtype != dtype || !call.suits(variant)) continue;
      INFO(variant << ": " << call);
      check(call, variant);
      ++checked;
    }
  }
  CHECK(checked > 0);
}

Call constant(at::IntArrayRef sizes, double value, at::IntArrayRef taps, double tap,
              const Padding& padding) {
  Call call = depthwise(sizes, taps, padding);
  call.input.fill_(value);
  call.weight.fill_(tap);
  return call;
}

auto gives_everywhere(double value) {
  return [value](const Call& call, const Variant& variant) {
    const at::Tensor output = call.as(variant).forward();
    CHECK(relative_error(output, at::full_like(output, value)) < variant.limit());
  };
}

TEMPLATE_TEST_CASE("The transform does not overflow", "", FFT_ENGINES) {
  for_dtype<TestType>(at::kHalf,
                      {constant({1, 1, 64, 64, 64}, 1, {4, 4, 4}, 1.0 / 64, "valid"),
                       constant({1, 1, 64, 64}, 60000, {8, 8}, 1.0 / 64 / 65536, "valid")},
                      [](const Call& call, const Variant& variant) {
                        gives_everywhere(call.weight.dim() == 5 ? 1 : 60000.0 / 65536)(call,
                                                                                       variant);
                      });
}

TEMPLATE_TEST_CASE("A mean does not overflow", "", FFT_ENGINES) {
  std::vector calls{constant({1, 1, 16384}, 5, {64}, 1.0 / 64, "same"),
                    constant({1, 1, 64, 64}, 5, {8, 8}, 1.0 / 64, "same")};
  for (Call& call : calls) call.options.padding_mode("circular");
  for_dtype<TestType>(at::kHalf, calls, gives_everywhere(5));
}

TEMPLATE_TEST_CASE("Tiny and huge values keep their relative error", "", FFT_ENGINES) {
  const std::vector calls{depthwise({3, 2, 28, 28}, {13, 13}), depthwise({2, 2, 1000}, {99})};
  for_dtype<TestType>(at::kBFloat16, calls, [](const Call& call, const Variant& variant) {
    for (const auto& [input, weight] :
         {std::pair{1e-20, 1.0}, {1e20, 1.0}, {1e35, 1e-35}, {1e-35, 1e35}}) {
      check_accuracy({call.input.mul(input), call.weight.mul(weight), call.options}, variant);
    }
  });
  for_dtype<TestType>(at::kHalf, calls, [](const Call& call, const Variant& variant) {
    Call tested = call.as(variant);
    tested.grad_output = tested.grad_output.mul(1e-6);
    const Results results = tested.run();
    const Results exact = tested.reference();
    for (const size_t i : {1, 2}) {
      const double own_rounding = relative_error(exact[i].to(at::kHalf), exact[i]);
      CHECK(relative_error(results[i], exact[i]) < std::hypot(own_rounding, variant.limit()));
    }
  });
}

TEMPLATE_TEST_CASE("Items of very different sizes each keep their relative error", "",
                   FFT_ENGINES) {
  for_dtype<TestType>(at::kBFloat16, {depthwise({3, 2, 28, 28}, {13, 13})},
                      [](Call call, const Variant& variant) {
                        call.input = call.input.mul(line({1e-15, 1e15, 1}).view({3, 1, 1, 1}));
                        call = call.as(variant);
                        const Results results = call.run();
                        const Results exact = call.reference();
                        for (int item = 0; item < 3; ++item) {
                          CHECK(relative_error(results[0][item], exact[0][item]) < variant.limit());
                        }
                        CHECK(relative_error(results[2], exact[2]) < variant.limit());
                      });
}

TEMPLATE_TEST_CASE("Sizes need not be powers of two", "", FFT_ENGINES) {
  for_dtype<TestType>(at::kHalf, {depthwise({1, 1, 20, 20, 10}, {5, 5, 5})}, check_accuracy);
}

TEMPLATE_TEST_CASE("Lengths may be odd, and views misaligned", "", GENERAL_FFT_ENGINES) {
  for_dtype<TestType>(
      at::kBFloat16, {depthwise({2, 3, 14113}, {65})},
      [](const Call& call, const Variant& variant) {
        check_accuracy(call, variant);
        check_accuracy({call.as(variant).input.slice(2, 1), call.weight, call.options}, variant);
      });
}

TEMPLATE_TEST_CASE("A NaN or infinity stays in its plane, and never becomes finite", "",
                   FFT_ENGINES) {
  for (const Variant& variant : TestType::all()) {
    const Call clean = depthwise({8, 4, 7, 7}, {13, 13}).as(variant);
    const Results before = clean.run();
    for (const double poison : {std::nan(""), std::numeric_limits<double>::infinity()}) {
      INFO(variant << ", " << poison);
      const Call call{clean.input.clone(), clean.weight, clean.options, clean.grad_output.clone()};
      call.input[3][1][2][5].fill_(poison);
      call.grad_output[3][1][4][0].fill_(poison);
      const Results after = call.run();
      for (size_t i = 0; i < 3; ++i) {
        const auto plane = [&](const at::Tensor& result) {
          return i < 2 ? result[3][1] : result[1];
        };
        CHECK_FALSE(plane(after[i]).isfinite().any().template item<bool>());
        plane(after[i]).copy_(plane(before[i]));
        CHECK(after[i].equal(before[i]));
      }
    }
  }
}

TEMPLATE_TEST_CASE("One item's values never change another's bits", "", GENERAL_FFT_ENGINES) {
  for (const Variant& variant : TestType::all()) {
    INFO(variant);
    const Call call =
        Call{at::randn({4, 6, 150}), at::randn({4, 3, 9}), ConvFuncOptions().groups(2)}.as(variant);
    const at::Tensor before = call.forward();
    call.input[0].mul_(300);
    call.input[1][0][0].fill_(std::nan(""));
    CHECK(call.forward().slice(0, 2).equal(before.slice(0, 2)));
  }
}

TEMPLATE_TEST_CASE("Repeated calls give the same bits", "", FFT_ENGINES) {
  const Variant variant = TestType::all().at(1);
  const bool fused = variant.algorithm == "fused";
  const bool gpu = variant.device == at::kCUDA;
  std::vector calls{depthwise({8, gpu ? 111 : 3, 4096}, {257})};
  if (fused) calls = {depthwise({8, 111, 64, 64}, {31, 31}), depthwise({300, 3, 28, 28}, {13, 13})};
  for (Call call : calls) {
    call.options.bias(at::randn(call.weight.size(0)));
    call = call.as(variant);
    const Results first = call.run();
    CHECK(relative_error(first[2], call.reference()[2]) < variant.limit());
    for (int repeat = 0; repeat < 100; ++repeat) {
      const Results again = call.run();
      for (size_t i = 0; i < first.size(); ++i) REQUIRE(again[i].equal(first[i]));
    }
  }
}

// A line of a 1-D call, as a plane of one row where the engine serves only planes.
Call for_engine(Call call, const Variant& variant) {
  if (variant.algorithm != "fused") return call.as(variant);
  call.input = call.input.unsqueeze(2);
  call.weight = call.weight.unsqueeze(2);
  if (!call.options.padding().named)
    call.options.padding({0, call.options.padding().amounts.values[0]});
  return call.as(variant);
}

TEMPLATE_TEST_CASE("Padding is right in both directions", "", ALL_ENGINES) {
  const Variant variant = TestType::all().front();
  Call ones = for_engine(constant({1, 1, 16}, 1, {5}, 1, 4), variant);
  ones.grad_output.fill_(1);
  const Results results = ones.run();
  CHECK(relative_error(results[1], at::full_like(results[1], 5)) < variant.limit());
  CHECK(relative_error(results[2], at::full_like(results[2], 16)) < variant.limit());

  const Call even{line({1, 2, 3, 4, 5}).view({1, 1, 5}), line({1, 10}).view({1, 1, 2}),
                  ConvFuncOptions().padding("same")};
  CHECK(relative_error(for_engine(even, variant).forward().flatten(), line({21, 32, 43, 54, 5})) <
        variant.limit());

  const Call last{line({0, 0, 0, 1}).view({1, 1, 4}), line({2, 1}).view({1, 1, 2}),
                  ConvFuncOptions().padding("causal")};
  CHECK(relative_error(for_engine(last, variant).forward().flatten(), line({0, 0, 0, 1})) <
        variant.limit());
}

TEMPLATE_TEST_CASE("An input may be shorter than the filter", "", ALL_ENGINES) {
  for (const Variant& variant : {TestType::all().at(0), TestType::all().at(1)}) {
    INFO(variant);
    const Call whole = for_engine(depthwise({4, 8, 256}, {128}, "causal"), variant);
    const Call start{whole.input.narrow(-1, 0, 5), whole.weight, whole.options};
    CHECK(relative_error(start.forward(), whole.reference()[0].narrow(-1, 0, 5)) < variant.limit());
  }
}

TEMPLATE_TEST_CASE("An empty batch gives an empty output and a zero weight gradient", "",
                   ALL_ENGINES) {
  const Variant variant = TestType::all().front();
  const Call call = for_engine(depthwise({0, 2, 16}, {5}, "valid"), variant);
  const Results results = call.run();
  CHECK(results[0].flatten(2).sizes() == at::IntArrayRef({0, 2, 12}));
  CHECK(results[2].equal(at::zeros_like(call.weight)));
  CHECK(error_bound(call.input, call.weight, call.options).output.sizes() ==
        at::IntArrayRef({0, 2}));
}

TEMPLATE_TEST_CASE("Tensors may have more than 2^31 elements", "", GpuVendor, GpuFused) {
  const std::string algorithm = TestType::all().front().algorithm;
  const auto options = at::device(at::kCUDA).dtype(at::kBFloat16);
  Call call{at::randn({140000, 4, 4096}, options), at::ones({4, 1, 1}, options),
            ConvFuncOptions().groups(4).algorithm(algorithm)};
  // By default a filter of one tap is causal, and the engine makes only its gradient.
  if (GENERATE(false, true)) call.options.precision(algorithm == "fused" ? "fp16" : "fp32");
  if (algorithm == "fused")
    call = {call.input.unflatten(2, {64, 64}), call.weight.unsqueeze(2), call.options};
  call.grad_output = call.input;
  const Results results = call.run();
  at::Tensor squares = at::zeros(4, options.dtype(at::kDouble));
  for (int64_t first = 0; first < call.input.size(0); first += 5000) {
    const at::Tensor input = call.input.narrow(0, first, 5000);
    CHECK(relative_error(results[0].narrow(0, first, 5000), input) < 4e-3);
    CHECK(relative_error(results[1].narrow(0, first, 5000), input) < 4e-3);
    squares += input.flatten(2).to(at::kDouble).square().sum(2).sum(0);
  }
  CHECK(relative_error(results[2].flatten(), squares) < 4e-3);
}

TEST_CASE("cuFFT's 16-bit transforms take a large volume") {
  for (const Variant& variant : GpuVendor::all()) {
    if (variant.has_16_bit_operands() && variant.dtype == at::kBFloat16) {
      check_accuracy(depthwise({2, 2, 128, 128, 128}, {5, 5, 5}), variant);
    }
  }
}

TEMPLATE_TEST_CASE("Results stay right as 2000 lengths pass through the caches", "", CpuSimulated,
                   GpuVendor) {
  const Variant variant = TestType::all().at(1);
  const Call whole = depthwise({2, 2, 2020}, {9}, "causal").as(variant);
  const at::Tensor exact = whole.reference()[0];
  for (int64_t length = 20; length < 2020; ++length) {
    const Call start{whole.input.narrow(2, 0, length), whole.weight, whole.options};
    REQUIRE(relative_error(start.forward(), exact.narrow(2, 0, length)) < variant.limit());
  }
}

}  // namespace
}  // namespace halfwave::test

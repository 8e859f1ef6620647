// The error bound and the error estimate against the errors that the engines really make.
#include <algorithm>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <numbers>

#include "tests/ops/layers.h"

namespace halfwave::test {
namespace {

#define ROUNDING_ENGINES CpuSimulated, GpuSimulated, GpuVendor, GpuFused

Norms actual_errors(const Call& call, const Results& exact) {
  return error_norms(call.run(), exact);
}

double ratio(const at::Tensor& a, const at::Tensor& b) {
  return a.norm().div(b.norm()).item<double>();
}

// Scaled so that no result overflows fp16.
Call tamed(Call call) {
  call.weight = call.weight.div(std::sqrt(call.weight[0].numel()));
  return call;
}

std::vector<Call> assorted_calls() {
  Call folded = depthwise({2, 3, 21, 30}, {7, 4}, {5, 3});
  folded.options.padding_mode("replicate").stride({2, 1}).bias(at::randn(3));
  Call dense{at::randn({2, 6, 12, 11}), at::randn({4, 3, 5, 3}),
             ConvFuncOptions().groups(2).padding(2)};
  return {tamed(depthwise({3, 2, 28, 28}, {13, 13})), tamed(folded), tamed(dense),
          tamed(depthwise({2, 2, 700}, {300}, "causal"))};
}

Call small_volume() { return tamed(depthwise({2, 2, 9, 8, 10}, {3, 5, 3})); }

// The fused engine compiles kernels for each variant, so it gets only those with these types.
template <class Engine>
std::vector<Variant> affordable_variants(std::initializer_list<Types> fused) {
  std::vector<Variant> all = Engine::all();
  std::erase_if(all, [&](const Variant& variant) {
    return variant.algorithm == "fused" && std::ranges::none_of(fused, [&](Types types) {
             return variant.precision == types.precision && variant.dtype == types.dtype;
           });
  });
  return all;
}

at::Tensor signal_like(const at::Tensor& like, const std::string& kind, at::ScalarType dtype) {
  at::Tensor gaussian = at::randn(like.sizes(), at::kDouble);
  if (kind == "large mean") return gaussian.add(8);
  if (kind == "constant") return at::full_like(gaussian, 1.7);
  if (kind == "impulse")
    return gaussian.flatten(2).mul(at::arange(like[0][0].numel()).eq(37)).view_as(like);
  if (kind == "pure tone") {
    return at::arange(like.size(-1), at::kDouble)
        .mul(std::numbers::pi * 5 / 16)
        .cos()
        .expand_as(like);
  }
  if (kind == "tiny") return gaussian.mul(dtype == at::kHalf ? 1e-6 : 1e-30);
  if (kind == "huge") return gaussian.mul(dtype == at::kHalf ? 3000 : 1e30);
  return gaussian;
}

void check_every_kind(Call call, const Variant& variant) {
  for (const std::string kind :
       {"Gaussian", "large mean", "constant", "impulse", "pure tone", "tiny", "huge"}) {
    INFO(variant << ": " << call << ", " << kind);
    call.input = signal_like(call.input, kind, variant.dtype).to(call.input.options());
    // Two tiny or two huge operands would leave nothing of the weight's gradient to check.
    const std::string partner = kind == "tiny" ? "huge" : kind == "huge" ? "tiny" : kind;
    call.grad_output =
        signal_like(call.grad_output, partner, variant.dtype).to(call.input.options());
    // A large mean in both would take the weight's gradient past fp16's range.
    if (variant.dtype == at::kHalf) call.grad_output = call.grad_output.div(8);
    check_bound(call, actual_errors(call, call.reference()));
  }
}

TEMPLATE_TEST_CASE("The bound holds on every kind of input", "", ALL_ENGINES) {
  for (const Variant& variant : TestType::all()) {
    for (const Call& shape : assorted_calls()) {
      if (shape.suits(variant)) check_every_kind(shape.as(variant), variant);
    }
  }
}

TEMPLATE_TEST_CASE("The bound holds on every kind of volume", "", ALL_ENGINES) {
  for (const Variant& variant : affordable_variants<TestType>({kHalves, kAllFp32})) {
    check_every_kind(small_volume().as(variant), variant);
  }
}

TEMPLATE_TEST_CASE("The bound holds on every kind of tiled image", "", TILED_ENGINES) {
  for (const Variant& variant : affordable_variants<TestType>({kHalves, kAllFp32})) {
    Call folded = tamed(depthwise({2, 2, 7, 200}, {3, 9}, {2, 6}));
    folded.options.padding_mode("replicate");
    check_every_kind(folded.as(variant), variant);
  }
}

TEMPLATE_TEST_CASE("The bound holds at the top of fp16's range, and is infinite past it", "",
                   ROUNDING_ENGINES) {
  for (const Variant& variant : TestType::all()) {
    if (variant.dtype != at::kHalf) continue;
    Call call = tamed(depthwise({3, 2, 28, 28}, {13, 13}));
    call.input = call.input.sign().mul(65504);
    call.weight = call.weight.div(8);
    call = call.as(variant);
    const Norms bounds = predicted(error_bound, call);
    CHECK(bounds[0].isfinite().all().item<bool>());
    CHECK(actual_errors(call, call.reference())[0].le(bounds[0]).all().item<bool>());
    CHECK(bounds[2].isinf().all().item<bool>());
  }
}

// Prints the ratios that docs/internals/numerics.md quotes when run with --success.
void check_on_gaussian_input(const Call& shape, const std::vector<Variant>& all) {
  if (!shape.suits(all.front())) return;
  // Every variant can hold these values, so one slow reference serves them all.
  const auto exact_in_16_bits = [](const at::Tensor& values) {
    return round_to(round_to(values, "fp16"), "bf16").to(at::kDouble);
  };
  Call rounded = shape.as(all.front());
  rounded = {exact_in_16_bits(rounded.input), exact_in_16_bits(rounded.weight), shape.options,
             exact_in_16_bits(rounded.grad_output)};
  const Results exact = rounded.reference();
  for (const Variant& variant : all) {
    if (!variant.has_16_bit_operands() || variant.dtype == at::kFloat) continue;
    const Call call = rounded.as(variant);
    const Norms errors = actual_errors(call, exact);
    const Norms bounds = predicted(error_bound, call);
    const Norms estimates = predicted(error_estimate, call);
    for (size_t i = 0; i < errors.size(); ++i) {
      const double slack = ratio(bounds[i], errors[i]);
      const double closeness = ratio(estimates[i], errors[i]);
      INFO(variant << ": " << call << ", " << kResultNames[i] << ": error "
                   << ratio(errors[i], exact[i]) << ", bound x" << slack << ", estimate x"
                   << closeness);
      CHECK(std::max(closeness, 1 / closeness) < 1.5);
      if (i == 0 && call.weight.size(1) == 1) CHECK(slack < 100);
    }
  }
}

TEMPLATE_TEST_CASE("On Gaussian input the bound is tight and the estimate close", "",
                   ROUNDING_ENGINES) {
  const std::vector<Variant> all = TestType::all();
  Call dense{at::randn({4, 16, 16, 16}), at::randn({8, 16, 5, 5}), ConvFuncOptions().padding(2)};
  for (const Call& shape :
       {depthwise({4, 8, 7, 7}, {13, 13}), depthwise({4, 4, 28, 28}, {7, 7}),
        depthwise({2, 3, 56, 56}, {31, 31}), depthwise({4, 4, 1024}, {1024}, "causal"),
        depthwise({2, 2, 16384}, {129}), depthwise({1, 1, 16384}, {16384}, "causal"), dense}) {
    check_on_gaussian_input(shape, all);
  }
}

TEMPLATE_TEST_CASE("On Gaussian images the bound is tight and the estimate close", "",
                   ROUNDING_ENGINES) {
  const std::vector<Variant> all = affordable_variants<TestType>({kHalves});
  check_on_gaussian_input(depthwise({2, 3, 128, 128}, {9, 9}), all);
  // The reference would be slow on a CPU.
  if (all.front().device == at::kCPU) return;
  check_on_gaussian_input(depthwise({1, 3, 256, 256}, {31, 31}), all);
}

TEMPLATE_TEST_CASE("On Gaussian volumes the bound is tight and the estimate close", "",
                   ROUNDING_ENGINES) {
  const std::vector<Variant> all = affordable_variants<TestType>({kHalves});
  check_on_gaussian_input(depthwise({2, 3, 24, 24, 24}, {5, 5, 5}), all);
  check_on_gaussian_input(depthwise({1, 2, 12, 12, 12}, {11, 11, 11}), all);
}

TEMPLATE_TEST_CASE("On Gaussian tiles with a stride and folded padding the estimate is close", "",
                   TILED_ENGINES) {
  const std::vector<Variant> all = affordable_variants<TestType>({kHalves});
  Call call = depthwise({2, 3, 30, 210}, {5, 11}, {2, 5});
  call.options.padding_mode("reflect").stride({1, 2});
  check_on_gaussian_input(call, all);
}

TEMPLATE_TEST_CASE("The estimate is close where the input must be rounded too", "", CpuSimulated,
                   GpuFused) {
  for (const Variant& variant : TestType::all()) {
    if (!variant.has_16_bit_operands() || variant.dtype != at::kFloat) continue;
    std::vector<Call> shapes = assorted_calls();
    shapes.push_back(small_volume());
    for (const Call& shape : shapes) {
      if (!shape.suits(variant)) continue;
      const Call call = shape.as(variant);
      const Norms errors = actual_errors(call, call.reference());
      const Norms estimates = predicted(error_estimate, call);
      for (size_t i = 0; i < errors.size(); ++i) {
        INFO(variant << ": " << call << ", " << kResultNames[i]);
        CHECK_THAT(ratio(estimates[i], errors[i]), Catch::Matchers::WithinRel(1.0, 1.0 / 3));
      }
    }
  }
}

void check_prediction(Types types, const Layer& layer) {
  Call call = trial<GpuFused>(types, layer).call;
  const Results exact = call.reference();
  const Norms fused = actual_errors(call, exact);
  call.options.algorithm("simulated");
  const Norms simulated = actual_errors(call, exact);
  for (size_t i = 0; i < fused.size(); ++i) {
    INFO(call << ", " << types.precision << ", " << kResultNames[i]);
    CHECK_THAT(ratio(simulated[i], fused[i]), Catch::Matchers::WithinAbs(1, 0.2));
  }
}

TEMPLATE_TEST_CASE_SIG("The simulated engine predicts the fused engine's error", "",
                       ((int Size, int Taps), Size, Taps), (7, 13), (28, 29), (56, 31)) {
  for (const char* precision : {"fp16", "bf16"}) {
    check_prediction({precision, at::kHalf}, {.sizes = {4, 8, Size, Size}, .taps = {Taps, Taps}});
  }
}

TEST_CASE("The simulated engine predicts the fused engine's error on tiles and volumes") {
  check_prediction(kHalves, {.sizes = {1, 3, 256, 256}, .taps = {31, 31}});
  check_prediction({"bf16", at::kHalf}, {.sizes = {2, 8, 24, 24, 24}, .taps = {5, 5, 5}});
}

TEMPLATE_TEST_CASE("With bf16 tensors the error is within 1.25 times direct convolution's", "",
                   CpuSimulated, CpuVendor, GpuFused) {
  const Variant first = TestType::all().front();
  const Call call = depthwise({4, 4, 56, 56}, {31, 31})
                        .as({first.device, first.algorithm, "auto", at::kBFloat16});
  const Results results = call.run();
  const Results exact = call.reference();
  for (size_t i = 0; i < 3; ++i) {
    INFO(kResultNames[i]);
    CHECK(relative_error(results[i], exact[i]) <
          1.25 * relative_error(exact[i].to(at::kBFloat16), exact[i]));
  }
}

}  // namespace
}  // namespace halfwave::test

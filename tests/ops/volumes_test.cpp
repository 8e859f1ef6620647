// Volumes: planes are transformed, and summed directly along the depth.
#include "tests/ops/layers.h"

namespace halfwave::test {
namespace {

TEMPLATE_TEST_CASE("Volumes: odd sizes, and a depth of many tiles", "", TILED_ENGINES,
                   GpuSimulated) {
  check_layer<TestType>(kHalves, {.sizes = {2, 3, 13, 17, 19}, .taps = {5, 5, 5}, .bias = true});
  check_layer<TestType>(kAllFp32, {.sizes = {1, 2, 301, 5, 6}, .taps = {4, 3, 2}});
}

TEMPLATE_TEST_CASE("Volumes: planes that are cut too", "", TILED_ENGINES) {
  check_layer<TestType>(kBf16Tensors,
                        {.sizes = {1, 3, 5, 197, 11}, .taps = {3, 5, 3}, .bias = true});
  check_layer<TestType>(kFp32Tensors, {.sizes = {1, 1, 3, 195, 201}, .taps = {2, 3, 3}});
}

TEMPLATE_TEST_CASE("Volumes: from 1 to 11 taps, whatever the depth", "", TILED_ENGINES) {
  check_layer<TestType>(kHalves, {.sizes = {1, 2, 14, 12, 13}, .taps = {11, 11, 11}});
  check_layer<TestType>(kAllBf16, {.sizes = {3, 2, 1, 9, 10}, .taps = {7, 1, 3}});
  check_layer<TestType>(kBf16Tensors, {.sizes = {2, 2, 6, 8, 8}, .taps = {1, 3, 3}});
}

TEMPLATE_TEST_CASE("Volumes: reflected and replicated padding", "", TILED_ENGINES) {
  check_layer<TestType>(kAllFp32,
                        {.sizes = {2, 2, 9, 10, 11}, .taps = {5, 4, 3}, .mode = "reflect"});
  check_layer<TestType>(kHalves, {.sizes = {1, 3, 4, 7, 200},
                                  .taps = {3, 3, 5},
                                  .padding = {6, 1, 2},
                                  .mode = "replicate",
                                  .bias = true});
}

TEMPLATE_TEST_CASE("Volumes: circular and causal padding", "", TILED_ENGINES) {
  check_layer<TestType>(kBf16Tensors,
                        {.sizes = {2, 2, 7, 12, 9}, .taps = {7, 3, 4}, .mode = "circular"});
  check_layer<TestType>(kFp32Tensors,
                        {.sizes = {2, 2, 15, 9, 14}, .taps = {4, 3, 5}, .padding = "causal"});
}

TEMPLATE_TEST_CASE("Volumes: valid and excess padding", "", TILED_ENGINES) {
  check_layer<TestType>(kAllBf16,
                        {.sizes = {2, 2, 16, 12, 15}, .taps = {6, 3, 4}, .padding = "valid"});
  check_layer<TestType>(
      kHalves, {.sizes = {2, 3, 5, 6, 7}, .taps = {3, 3, 2}, .padding = {21, 4, 5}, .bias = true});
}

TEMPLATE_TEST_CASE("Volumes: a stride, also one larger than the filter", "", TILED_ENGINES) {
  check_layer<TestType>(
      kBf16Tensors,
      {.sizes = {2, 3, 21, 18, 17}, .taps = {5, 5, 5}, .padding = 2, .stride = 2, .bias = true});
  check_layer<TestType>(
      kAllFp32,
      {.sizes = {2, 2, 93, 11, 14}, .taps = {2, 3, 2}, .padding = {1, 1, 0}, .stride = {5, 1, 3}});
}

TEMPLATE_TEST_CASE("Volumes: a dilation, also with a stride", "", TILED_ENGINES) {
  check_layer<TestType>(kHalves,
                        {.sizes = {1, 2, 23, 14, 15}, .taps = {3, 3, 3}, .dilation = {5, 2, 3}});
  check_layer<TestType>(kFp32Tensors, {.sizes = {2, 3, 50, 9, 12},
                                       .taps = {4, 3, 3},
                                       .padding = {7, 1, 2},
                                       .mode = "circular",
                                       .stride = {4, 1, 2},
                                       .dilation = {6, 1, 2},
                                       .bias = true});
}

TEMPLATE_TEST_CASE("Volumes: each gradient can be asked for alone", "", TILED_ENGINES) {
  trial<TestType>(kHalves, {.sizes = {2, 3, 10, 12, 12}, .taps = {3, 5, 5}, .bias = true})
      .check_each_gradient_alone();
}

TEMPLATE_TEST_CASE("Volumes: tensors may be misaligned, sliced or expanded", "", TILED_ENGINES) {
  Trial views = trial<TestType>(kBf16Tensors, {.sizes = {2, 3, 14, 12, 16}, .taps = {3, 3, 5}});
  Call& call = views.call;
  call.input = call.input.slice(2, 0, 14, 2).narrow(4, 1, 13);
  call.grad_output = call.grad_output.narrow(2, 3, 7).narrow(4, 3, 13);
  views.check_accuracy_and_bound();
  call.input = call.input.abs();  // Its sum, which is then each tap's gradient, does not cancel.
  call.weight = call.weight.abs();
  call.grad_output = call.grad_output.new_ones({}).expand_as(call.grad_output);
  views.check_accuracy_and_bound();
}

TEMPLATE_TEST_CASE("Volumes: hard values", "", TILED_ENGINES) {
  const Trial volume =
      trial<TestType>(kBf16Tensors, {.sizes = {3, 3, 30, 10, 12}, .taps = {5, 3, 3}});
  volume.check_non_finite_values_stay_apart();
  volume.check_repeats_give_the_same_bits();
  volume.check_tiny_and_huge_values();
}

// Every plane and every tap adds up in one frequency, which is the worst case for the scales.
TEMPLATE_TEST_CASE("Volumes: the sum along the depth does not overflow", "", TILED_ENGINES) {
  const Trial volume = trial<TestType>(
      kHalves, {.sizes = {1, 1, 12, 32, 32}, .taps = {11, 3, 3}, .padding = "valid"});
  volume.call.input.fill_(65504);
  volume.call.weight.fill_(1.0 / 128);
  const at::Tensor output = volume.call.forward();
  CHECK(relative_error(output, at::full_like(output, 65504.0 * 99 / 128)) < volume.variant.limit());
}

}  // namespace
}  // namespace halfwave::test

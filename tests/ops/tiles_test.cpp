// Images that are cut into overlap-save tiles.
#include "tests/ops/layers.h"

namespace halfwave::test {
namespace {

TEMPLATE_TEST_CASE("Tiles: odd sizes leave partial tiles at the edges", "", TILED_ENGINES,
                   GpuSimulated) {
  check_layer<TestType>(kHalves, {.sizes = {2, 3, 195, 203}, .taps = {7, 7}, .bias = true});
  check_layer<TestType>(kAllFp32, {.sizes = {1, 2, 197, 71}, .taps = {13, 10}});
}

TEMPLATE_TEST_CASE("Tiles: an image may be long and thin", "", TILED_ENGINES) {
  check_layer<TestType>(kFp32Tensors, {.sizes = {2, 2, 3, 1501}, .taps = {3, 9}});
  check_layer<TestType>(kAllBf16, {.sizes = {2, 2, 1501, 1}, .taps = {9, 1}});
}

TEMPLATE_TEST_CASE("Tiles: a filter may have 101 taps an axis", "", TILED_ENGINES) {
  check_layer<TestType>(kHalves, {.sizes = {1, 1, 199, 7}, .taps = {101, 101}});
  check_layer<TestType>(kBf16Tensors, {.sizes = {1, 1, 6, 200}, .taps = {101, 101}});
}

// The reference would be slow on a CPU.
TEST_CASE("Tiles: large filters on large images, on the fused engine") {
  check_layer<GpuFused>(kBf16Tensors,
                        {.sizes = {2, 3, 230, 211}, .taps = {101, 101}, .bias = true});
  check_layer<GpuFused>(kAllFp32, {.sizes = {3, 4, 256, 256}, .taps = {31, 31}, .bias = true});
}

TEMPLATE_TEST_CASE("Tiles: reflected padding", "", TILED_ENGINES) {
  check_layer<TestType>(kHalves, {.sizes = {1, 2, 201, 194}, .taps = {5, 6}, .mode = "reflect"});
  check_layer<TestType>(kAllFp32, {.sizes = {2, 3, 12, 210},
                                   .taps = {3, 9},
                                   .padding = {11, 150},
                                   .mode = "reflect",
                                   .stride = {1, 2},
                                   .bias = true});
}

TEMPLATE_TEST_CASE("Tiles: replicated padding", "", TILED_ENGINES) {
  check_layer<TestType>(kBf16Tensors,
                        {.sizes = {1, 2, 194, 199}, .taps = {4, 7}, .mode = "replicate"});
  check_layer<TestType>(
      kFp32Tensors,
      {.sizes = {2, 2, 5, 20}, .taps = {9, 3}, .padding = {100, 2}, .mode = "replicate"});
}

TEMPLATE_TEST_CASE("Tiles: circular padding", "", TILED_ENGINES) {
  check_layer<TestType>(kAllBf16, {.sizes = {1, 2, 200, 200}, .taps = {7, 5}, .mode = "circular"});
  check_layer<TestType>(
      kHalves, {.sizes = {2, 2, 9, 205}, .taps = {4, 33}, .padding = "causal", .mode = "circular"});
}

TEMPLATE_TEST_CASE("Tiles: a stride, also one larger than the filter", "", TILED_ENGINES) {
  check_layer<TestType>(
      kBf16Tensors,
      {.sizes = {2, 3, 201, 230}, .taps = {7, 7}, .padding = 3, .stride = {2, 3}, .bias = true});
  check_layer<TestType>(
      kHalves, {.sizes = {2, 2, 223, 250}, .taps = {3, 2}, .padding = {1, 0}, .stride = {5, 7}});
}

TEMPLATE_TEST_CASE("Tiles: a dilation, also one that interleaves them", "", TILED_ENGINES) {
  check_layer<TestType>(kFp32Tensors,
                        {.sizes = {1, 2, 199, 196}, .taps = {5, 5}, .dilation = {2, 3}});
  check_layer<TestType>(
      kHalves, {.sizes = {1, 3, 10, 333}, .taps = {3, 11}, .dilation = {1, 20}, .bias = true});
}

TEMPLATE_TEST_CASE("Tiles: a dilation that shares a factor with the stride", "", TILED_ENGINES) {
  check_layer<TestType>(kBf16Tensors, {.sizes = {2, 3, 431, 21},
                                       .taps = {11, 3},
                                       .padding = {57, 1},
                                       .stride = {6, 2},
                                       .dilation = {20, 2},
                                       .bias = true});
  check_layer<TestType>(kAllFp32, {.sizes = {2, 2, 14, 390},
                                   .taps = {2, 9},
                                   .padding = {1, 45},
                                   .mode = "reflect",
                                   .stride = {1, 8},
                                   .dilation = {3, 24}});
}

TEMPLATE_TEST_CASE("Tiles: some outputs may see only padding", "", TILED_ENGINES) {
  check_layer<TestType>(
      kHalves, {.sizes = {2, 3, 30, 41}, .taps = {3, 3}, .padding = {9, 130}, .bias = true});
  check_layer<TestType>(
      kAllFp32,
      {.sizes = {2, 3, 150, 9}, .taps = {4, 3}, .padding = {77, 5}, .stride = 3, .bias = true});
}

TEMPLATE_TEST_CASE("Tiles: valid and causal padding", "", TILED_ENGINES) {
  check_layer<TestType>(kAllBf16, {.sizes = {1, 2, 210, 197}, .taps = {9, 4}, .padding = "valid"});
  check_layer<TestType>(kBf16Tensors,
                        {.sizes = {1, 2, 193, 208}, .taps = {5, 8}, .padding = "causal"});
}

TEMPLATE_TEST_CASE("Tiles: each gradient can be asked for alone", "", TILED_ENGINES) {
  trial<TestType>(kHalves, {.sizes = {2, 3, 70, 200}, .taps = {5, 5}, .bias = true})
      .check_each_gradient_alone();
}

TEMPLATE_TEST_CASE("Tiles: tensors may be misaligned, sliced or expanded", "", TILED_ENGINES) {
  Trial views = trial<TestType>(kBf16Tensors, {.sizes = {2, 3, 70, 208}, .taps = {5, 7}});
  Call& call = views.call;
  call.input = call.input.slice(2, 0, 70, 2).narrow(3, 1, 203);
  call.grad_output = call.grad_output.narrow(2, 3, 35).narrow(3, 3, 203);
  views.check_accuracy_and_bound();
  call.input = call.input.abs();  // Its sum, which is then each tap's gradient, does not cancel.
  call.weight = call.weight.abs();
  call.grad_output = call.grad_output.new_ones({}).expand_as(call.grad_output);
  views.check_accuracy_and_bound();
}

TEMPLATE_TEST_CASE("Tiles: hard values", "", TILED_ENGINES) {
  const Trial image = trial<TestType>(kBf16Tensors, {.sizes = {3, 3, 200, 45}, .taps = {7, 5}});
  image.check_non_finite_values_stay_apart();
  image.check_repeats_give_the_same_bits();
  image.check_tiny_and_huge_values();
}

TEMPLATE_TEST_CASE("Tiles: a small workspace limit takes a few at a time", "", CpuSimulated,
                   GpuSimulated) {
  for (const Layer& layer :
       {Layer{.sizes = {2, 3, 800, 9}, .taps = {5, 3}, .mode = "reflect", .bias = true},
        Layer{.sizes = {2, 3, 2, 800, 3}, .taps = {2, 3, 3}}}) {
    const Trial tested = trial<TestType>(kAllFp32, layer);
    const Call& call = tested.call;
    const int64_t whole = explain(call.input, call.weight, call.options).workspace;
    // One item, two of its channels, and half of one channel.
    for (const int64_t limit : {whole * 2 / 3, whole * 2 / 5, whole / 12}) {
      const int64_t before = set_workspace_limit(limit);
      CHECK(explain(call.input, call.weight, call.options).workspace <= limit);
      check_accuracy(call, tested.variant);
      set_workspace_limit(before);
    }
  }
}

}  // namespace
}  // namespace halfwave::test

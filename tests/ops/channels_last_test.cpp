// Channels-last images and volumes, and the memory that the fused engine takes.
#include <ATen/DeviceAccelerator.h>

#include "tests/ops/layers.h"

namespace halfwave::test {
namespace {

template <class Engine>
Trial channels_last(Types types, Layer layer) {
  layer.channels_last = true;
  return trial<Engine>(types, layer);
}

template <class Engine>
void check_channels_last(Types types, const Layer& layer) {
  channels_last<Engine>(types, layer).check_accuracy_and_bound();
}

TEMPLATE_TEST_CASE("Channels-last: 1 and 3 channels", "", TILED_ENGINES) {
  check_channels_last<TestType>(kAllFp32, {.sizes = {3, 1, 19, 23}, .taps = {5, 5}});
  check_channels_last<TestType>(kHalves, {.sizes = {1, 3, 67, 201}, .taps = {7, 7}, .bias = true});
}

TEMPLATE_TEST_CASE("Channels-last: 6 and 12 channels", "", TILED_ENGINES) {
  check_channels_last<TestType>(kBf16Tensors, {.sizes = {5, 6, 28, 28}, .taps = {13, 13}});
  check_channels_last<TestType>(kFp32Tensors,
                                {.sizes = {1, 12, 197, 21}, .taps = {5, 4}, .bias = true});
}

TEMPLATE_TEST_CASE("Channels-last: 20 and 96 channels", "", TILED_ENGINES) {
  check_channels_last<TestType>(kAllBf16, {.sizes = {9, 20, 7, 7}, .taps = {13, 13}, .bias = true});
  check_channels_last<TestType>(kBf16Tensors,
                                {.sizes = {1, 96, 56, 56}, .taps = {7, 7}, .bias = true});
}

TEMPLATE_TEST_CASE("Channels-last: padding modes, stride and dilation", "", TILED_ENGINES) {
  check_channels_last<TestType>(
      kAllFp32,
      {.sizes = {2, 8, 21, 30}, .taps = {7, 4}, .padding = 3, .mode = "circular", .stride = 2});
  check_channels_last<TestType>(
      kHalves, {.sizes = {1, 8, 9, 260}, .taps = {3, 11}, .mode = "reflect", .dilation = {2, 20}});
}

TEST_CASE("Channels-last: large filters, on the fused engine") {
  check_channels_last<GpuFused>(kBf16Tensors, {.sizes = {33, 32, 56, 56}, .taps = {31, 31}});
  check_channels_last<GpuFused>(kHalves, {.sizes = {1, 8, 120, 200}, .taps = {101, 101}});
}

TEMPLATE_TEST_CASE("Channels-last: volumes of 3 and 20 channels", "", TILED_ENGINES) {
  check_channels_last<TestType>(
      kAllFp32, {.sizes = {2, 3, 9, 11, 13}, .taps = {3, 5, 3}, .mode = "replicate"});
  check_channels_last<TestType>(kBf16Tensors,
                                {.sizes = {1, 20, 12, 12, 12}, .taps = {7, 7, 7}, .bias = true});
}

TEMPLATE_TEST_CASE("Channels-last: volumes of 6 and 96 channels", "", TILED_ENGINES) {
  check_channels_last<TestType>(
      kFp32Tensors, {.sizes = {1, 6, 7, 5, 199}, .taps = {3, 3, 5}, .padding = 1, .stride = 2});
  check_channels_last<TestType>(kHalves, {.sizes = {2, 96, 5, 8, 8}, .taps = {3, 3, 3}});
}

// Eight of the channels, from an odd one on, and all but the first column.
void check_slices(Trial views) {
  Call& call = views.call;
  call.input = call.input.narrow(1, 3, 8).slice(-1, 1);
  call.grad_output = call.grad_output.narrow(1, 1, 8).slice(-1, 1);
  call.weight = call.weight.narrow(0, 1, 8);
  call.options.groups(8);
  views.check_accuracy_and_bound();
}

TEMPLATE_TEST_CASE("Channels-last: slices need not be aligned", "", TILED_ENGINES) {
  check_slices(channels_last<TestType>(kHalves, {.sizes = {2, 16, 20, 25}, .taps = {5, 7}}));
  check_slices(
      channels_last<TestType>(kBf16Tensors, {.sizes = {2, 13, 6, 9, 10}, .taps = {3, 3, 3}}));
}

TEMPLATE_TEST_CASE("Channels-last: channels and rows may be strided", "", TILED_ENGINES) {
  Trial views = channels_last<TestType>(kHalves, {.sizes = {2, 16, 20, 24}, .taps = {5, 7}});
  Call& call = views.call;
  call.input = call.input.slice(2, 0, 20, 2);
  call.grad_output = call.grad_output.narrow(2, 3, 10);
  views.check_accuracy_and_bound();
  call.input = call.input.slice(1, 0, 16, 2);
  call.grad_output = call.grad_output.slice(1, 1, 16, 2);
  call.weight = call.weight.narrow(0, 0, 8);
  call.options.groups(8);
  views.check_accuracy_and_bound();
}

void check_other_gradients(Trial mixed) {
  Call& call = mixed.call;
  call.grad_output = call.grad_output.contiguous();
  mixed.check_accuracy_and_bound();
  call.input = call.input.abs();  // Its sum, which is then each tap's gradient, does not cancel.
  call.weight = call.weight.abs();
  call.grad_output = call.grad_output.new_ones({}).expand_as(call.grad_output);
  mixed.check_accuracy_and_bound();
}

TEMPLATE_TEST_CASE("Channels-last: an image's gradient may be contiguous or a scalar", "",
                   TILED_ENGINES) {
  check_other_gradients(channels_last<TestType>(
      kBf16Tensors, {.sizes = {2, 8, 14, 200}, .taps = {7, 7}, .bias = true}));
}

TEMPLATE_TEST_CASE("Channels-last: a volume's gradient may be contiguous or a scalar", "",
                   TILED_ENGINES) {
  check_other_gradients(
      channels_last<TestType>(kHalves, {.sizes = {2, 12, 6, 7, 9}, .taps = {3, 3, 3}}));
}

TEMPLATE_TEST_CASE("Channels-last: only the gradient, or only the weight", "", TILED_ENGINES) {
  Trial mixed = trial<TestType>(kHalves, {.sizes = {3, 8, 14, 14}, .taps = {7, 7}, .bias = true});
  mixed.call.grad_output = to_channels_last(mixed.call.grad_output);
  mixed.check_accuracy_and_bound();
  mixed.call.weight = to_channels_last(mixed.call.weight);
  mixed.check_accuracy_and_bound();
}

TEMPLATE_TEST_CASE("Channels-last: each gradient can be asked for alone", "", TILED_ENGINES) {
  channels_last<TestType>(kHalves, {.sizes = {3, 12, 14, 14}, .taps = {7, 7}, .bias = true})
      .check_each_gradient_alone();
}

TEMPLATE_TEST_CASE("Channels-last: hard values", "", TILED_ENGINES) {
  for (const Layer& layer : {Layer{.sizes = {4, 12, 14, 14}, .taps = {7, 7}},
                             Layer{.sizes = {2, 8, 12, 7, 9}, .taps = {3, 3, 3}}}) {
    const Trial tested = channels_last<TestType>(kBf16Tensors, layer);
    tested.check_non_finite_values_stay_apart();
    tested.check_repeats_give_the_same_bits();
    tested.check_tiny_and_huge_values();
  }
}

TEST_CASE("The fused engine reaches channels-last rows that lie over 4 GB apart") {
  constexpr int64_t kRowStride = (int64_t{1} << 26) - 4096;
  for (const int64_t taps : {7, 31}) {
    Trial tested = trial<GpuFused>(
        kBf16Tensors, {.sizes = {1, 256, 64, 40}, .taps = {taps, taps}, .channels_last = true});
    at::Tensor& input = tested.call.input;
    input = at::empty_strided(input.sizes(), {0, 1, kRowStride, 256}, input.options()).copy_(input);
    const Results results = tested.call.run();
    input = input.contiguous();
    check_results(results, tested.call.reference(), tested.variant);
  }
}

// The inputs are over 16 MB, so a copy of any tensor would show.
void check_fused_memory(const Layer& layer) {
  const Trial tested = trial<GpuFused>(kBf16Tensors, layer);
  const auto bytes = [] { return at::accelerator::getDeviceStats(0).requested_bytes.front(); };
  const at::Tensor& input = tested.call.input;
  const int64_t allowed = std::max<int64_t>(input.numel() * input.element_size() / 10, 16'000'000);

  // Results that are not yet made would hide as much memory, so the forward pass is measured alone.
  at::accelerator::resetPeakStats(0);
  const at::Tensor output = tested.call.forward();
  CHECK(bytes().peak - bytes().current <= allowed);
  at::accelerator::resetPeakStats(0);
  const Results results = tested.call.run();
  CHECK(bytes().peak - bytes().current <= allowed);
  check_results(results, tested.call.reference(), tested.variant);
}

TEST_CASE("The fused engine takes little memory for a tiled image") {
  check_fused_memory({.sizes = {4, 48, 256, 256}, .taps = {9, 9}, .bias = true});
}

TEST_CASE("The fused engine takes little memory for a channels-last image") {
  check_fused_memory(
      {.sizes = {40, 96, 56, 56}, .taps = {7, 7}, .bias = true, .channels_last = true});
}

TEST_CASE("The fused engine takes little memory for a volume") {
  check_fused_memory({.sizes = {1, 16, 80, 96, 96}, .taps = {5, 5, 5}, .bias = true});
}

}  // namespace
}  // namespace halfwave::test

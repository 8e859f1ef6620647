// Layers for the engines that cut them into tiles. On the GPU each layer and each choice
// of types compiles its own kernels, so cases are small, and take the types in turn.
#pragma once

#include "tests/ops/support.h"

namespace halfwave::test {

#define TILED_ENGINES CpuSimulated, GpuFused

struct Types {
  const char* precision;
  at::ScalarType dtype;
};

inline constexpr Types kHalves{"fp16", at::kHalf};
inline constexpr Types kBf16Tensors{"fp16", at::kBFloat16};
inline constexpr Types kFp32Tensors{"fp16", at::kFloat};
inline constexpr Types kAllBf16{"bf16", at::kBFloat16};
inline constexpr Types kAllFp32{"fp32", at::kFloat};

// No FFT size is longer than 192, so a longer axis is cut whatever tiles the planner picks, and a
// longer dilated filter has interleaved tiles.
struct Layer {
  std::vector<int64_t> sizes;
  std::vector<int64_t> taps;
  Padding padding = "same";
  const char* mode = "zeros";
  Extents stride = 1;
  Extents dilation = 1;
  bool bias = false;
  bool channels_last = false;  // Of the input, the weight and the output's gradient.
  int64_t outputs = 0;         // With none, the layer is depthwise.
  int64_t groups = 1;
};

// A layer's Gaussian tensors, ready for an engine.
struct Trial {
  Trial(const Layer& layer, Variant engine, Types types);

  // Of every result, against float64.
  void check_accuracy_and_bound() const;
  void check_each_gradient_alone() const;
  void check_non_finite_values_stay_apart() const;
  void check_repeats_give_the_same_bits() const;
  // For bf16 tensors.
  void check_tiny_and_huge_values() const;

  Variant variant;
  Call call;
};

template <class Engine>
Trial trial(Types types, const Layer& layer) {
  return {layer, Engine::all().front(), types};
}

template <class Engine>
void check_layer(Types types, const Layer& layer) {
  trial<Engine>(types, layer).check_accuracy_and_bound();
}

// A copy whose second axis has a stride of 1.
at::Tensor to_channels_last(const at::Tensor& tensor);

}  // namespace halfwave::test

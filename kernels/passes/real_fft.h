// Transforms between real planes and their half spectra, as torch.fft's rfftn and irfftn.
#pragma once

#include <span>

#include "kernels/passes/transform.h"

namespace halfwave::passes {

struct RealFft {
  Scalar operand = Scalar::kFp32;
  Scalar source = Scalar::kFp32;
  Scalar result = Scalar::kFp32;
  bool inverse = false;
  double scale = 1;
  float doubled = 1;  // See Side.

  auto operator<=>(const RealFft&) const = default;
};

struct RealPlan {
  RealFft fft;
  Transform transform;
  std::vector<PassShape> passes;
  double first_gain = 1;
  double last_gain = 1;

  [[nodiscard]] int64_t workspace(int64_t items) const;
};

// For up to three real sizes. There is none unless the last is even, none has a prime factor over
// 31, and a line of each fits the card.
std::optional<RealPlan> plan_real_fft(const RealFft& fft, std::span<const int64_t> sizes,
                                      const Device& device);

// The tensors are contiguous, and aligned to a pair of values.
void run_real_fft(const RealPlan& plan, const void* source, void* result, int64_t items,
                  std::byte* workspace, const Device& device, const Launcher& launch);

}  // namespace halfwave::passes

// Plans an FFT for tensor cores: its passes through main memory, and each pass's radices.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/core/device.h"
#include "kernels/core/kernel_call.h"
#include "kernels/fft/shape.h"

namespace halfwave {

// The most points in the transformed axes of one item. The kernel's offsets have 32 bits.
inline constexpr int64_t kMostFftPoints = int64_t{1} << 28;

// For each pass, the radices of its stages.
using FftRadices = std::vector<std::vector<int64_t>>;

// The ways to transform an axis of `points` whose samples lie `inner` apart, the quickest first.
// There are none if a prime factor exceeds kLargestFftRadix. One point takes no pass.
std::vector<FftRadices> fft_choices(int64_t points, int64_t inner, const Device& device);

// Between passes, numbers are held as operands.
struct FftTypes {
  Scalar source = Scalar::kFp16;
  Scalar operand = Scalar::kFp16;
  Scalar result = Scalar::kFp16;

  auto operator<=>(const FftTypes&) const = default;
};

// The passes for some axes, the last axis first. Throws std::invalid_argument if no kernel has
// those radices.
std::vector<FftPass> fft_passes(std::span<const FftRadices> axes, FftTypes types,
                                const Device& device);

// The gains of the passes' stages, whose product is `scale`. All but the last are powers of two.
// They keep each stage's results below the peak of the source or, if `fits_result`, below the
// larger of that and the result's. So no stage overflows where the source and the result do not.
class FftGains {
 public:
  FftGains(double scale, bool fits_result) : scale_(scale), least_(fits_result ? scale : 0) {}

  // Call this for each pass in turn.
  void set(FftArguments& arguments, const FftPass& pass, bool last_pass);

 private:
  double scale_;
  double least_;
  double points_ = 1;
  double gain_ = 1;
};

// Takes FftArguments.
KernelCall fft_call(const FftPass& pass, int64_t items);

// Given the radices, `later`, `inner` and the types, chooses the quickest block. Gives nothing if
// the pass is too large for the device.
std::optional<FftPass> arrange_fft_pass(FftPass pass, const Device& device);

// Pads shared memory, and orders each lane's points, for the fewest bank conflicts.
void avoid_bank_conflicts(FftPass& pass, const Device& device);

// An arranged pass's milliseconds for 2^26 points. The constants are fitted to about 300 timings on
// an H200.
double fft_pass_cost(const FftPass& pass);

}  // namespace halfwave

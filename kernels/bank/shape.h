// What the filter bank's host and device code agree on. Compiled for both.
#pragma once

#include "kernels/core/levels.h"
#include "kernels/core/scalar.h"

namespace halfwave {

// A warp transforms one window of kPoints complex numbers, in two stages of kRadix.
struct BankShape {
  static constexpr int kRadix = 32;
  static constexpr int kPoints = kRadix * kRadix;
  static constexpr int kMostTaps = kPoints - 127;
  // A window's largest part is scaled into [2^8, 2^9), so that its norm is under 2^15.
  static constexpr int kPeakExponent = 8;
  // A stage's matrix has entries of this modulus, and the twiddles make the two stages unitary.
  static constexpr float kEntry = 0.25F;
  static constexpr float kTwiddle = 1 / (kRadix * kEntry * kEntry);
  static constexpr int kGroupWarps = 4;
  static constexpr int kSpectrumWords = 2 * kPoints + 32;  // Of a FilterSpectrum.

  Scalar operand = Scalar::kFp16;
  Scalar result = Scalar::kFp32;
  // Signal and filters are both real. A window's imaginary parts are then its next samples.
  bool real = false;
  bool power = false;
  bool levels = false;    // It reports those of its windows.
  int warp_groups = 2;    // In a block.
  int chunk = 1;          // The filters that a warp group fetches at a time.
  int store_buffers = 1;  // Of a warp. With two, it fills one while the other is sent.

  // The filters are transformed once, and always to fp32's accuracy.
  static constexpr BankShape of_filters() { return {.operand = Scalar::kSplit}; }

  [[nodiscard]] constexpr int warps() const { return warp_groups * kGroupWarps; }
  [[nodiscard]] constexpr int threads() const { return 32 * warps(); }
  [[nodiscard]] constexpr int matrix_words() const {
    return kPoints * (operand == Scalar::kSplit ? 2 : 1);
  }
  // The FFT has its matrix in both of mma's layouts, and the inverse FFT needs only halves.
  [[nodiscard]] constexpr int fft_words() const { return 2 * matrix_words() + 2 * kPoints; }
  [[nodiscard]] constexpr int table_words() const {
    return fft_words() + matrix_words() / 2 + kPoints;
  }
  // A window's results are this many times kPoints real numbers.
  [[nodiscard]] constexpr int planes() const { return power && !real ? 1 : 2; }
  [[nodiscard]] constexpr int store_buffer_words() const {
    return planes() * kPoints * scalar_bytes(result) / 4;
  }
  // After the tables, and two chunks of spectra for each warp group.
  [[nodiscard]] constexpr int store_buffer_start(int warp) const {
    return table_words() + 2 * warp_groups * chunk * kSpectrumWords +
           warp * store_buffers * store_buffer_words();
  }
  [[nodiscard]] constexpr int shared_bytes() const { return 4 * store_buffer_start(warps()); }
};

// Contiguous lines of fp32 numbers.
struct BankLines {
  const float* values = nullptr;
  long long count = 0;
  long long length = 0;
  int parts = 1;  // 2 for complex numbers.
};

// A filter's spectrum is 2^exponent times its parts, which lie as a warp holds them.
struct alignas(128) FilterSpectrum {
  Word parts[2 * BankShape::kPoints];
  int exponent[32];  // The same for each lane.
};
static_assert(sizeof(FilterSpectrum) == sizeof(Word) * BankShape::kSpectrumWords);

struct FilterArguments {
  BankLines filters;
  FilterSpectrum* spectra = nullptr;
};

// result[item][filter][t] = sum over j of filter[j] signal[item][first + t - j], or its power.
struct BankArguments {
  BankLines signal{};
  const FilterSpectrum* spectra = nullptr;
  int filters = 0;
  int taps = 0;
  void* result = nullptr;
  long long item_stride = 0;  // Of the result, in its own elements.
  long long first = 0;
  long long outputs = 0;
  int blocks = 0;
  Levels<float>* levels = nullptr;  // [filters, windows of all the items]

  // The outputs that a window's real parts give. They fill whole sectors of fp32.
  [[nodiscard]] constexpr int step() const { return (BankShape::kPoints + 1 - taps) / 8 * 8; }
  [[nodiscard]] constexpr int window_outputs(BankShape shape) const {
    return step() * (shape.real ? 2 : 1);
  }
  [[nodiscard]] constexpr long long item_windows(BankShape shape) const {
    return divide_up(outputs, window_outputs(shape));
  }
  // A task is one filter on a window for each warp of a warp group.
  [[nodiscard]] constexpr long long tasks(BankShape shape) const {
    return divide_up(signal.count * item_windows(shape), BankShape::kGroupWarps) * filters;
  }
};

}  // namespace halfwave

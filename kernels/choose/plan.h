// What the caller asks for, and how one engine would do it: in what precision, at what sizes.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "kernels/core/device.h"
#include "kernels/core/fft_sizes.h"
#include "kernels/core/problem.h"
#include "kernels/core/tiling.h"
#include "kernels/dense/plan.h"
#include "kernels/line/plan.h"

namespace halfwave {

enum class Engine : std::uint8_t { kFused, kVendor, kSimulated, kDirect, kStaged };

std::string_view engine_name(Engine engine);

// A value for each result of a convolution: the output, and the input's and the taps' gradients.
template <class Value>
struct PerResult {
  Value output{};
  Value input{};
  Value taps{};

  Value& operator[](Role made) {
    return made == Role::kOutput ? output : made == Role::kInput ? input : taps;
  }
  const Value& operator[](Role made) const {
    return made == Role::kOutput ? output : made == Role::kInput ? input : taps;
  }
};

inline constexpr std::array kResults{Role::kOutput, Role::kInput, Role::kTaps};

// What the caller asked for, by arguments and by torch's flags.
struct Request {
  std::optional<Format> precision;  // None for "auto".
  std::optional<Engine> engine;     // None for "auto" and "fft".
  bool fft_only = false;
  int64_t workspace_limit = int64_t{1} << 30;
  bool timed = false;           // The choice is made by timing the candidates.
  bool tf32 = false;            // Direct convolution may round fp32 operands.
  int threads = 1;              // On the CPU.
  bool kernels_failed = false;  // Ours for the GPU, on this problem.

  auto operator<=>(const Request&) const = default;
};

// Throws std::invalid_argument for a name that it does not know.
Request parse_request(std::string_view precision, std::string_view algorithm);

struct CpuPlan;

struct Plan {
  Engine engine = Engine::kDirect;
  Format precision{};  // Of the transforms' operands.
  Format sums{};       // Of their sums, the filter's spectrum and the products: fp32 or fp64.
  bool precision_named = false;
  AxisPlans axes{};
  // Of the fused engine, and of the simulated one where it stands for that. Their FFT sizes take
  // the place of `axes`.
  std::optional<Tilings> tilings{};
  // Of the fused and staged engines in 1-D, and of the simulated one where it stands for them.
  std::optional<LinePlan> line{};
  std::shared_ptr<const CpuPlan> cpu{};  // Of the fused and staged engines on a CPU.
  // Of the staged engine for other layers, and of the simulated one where it stands for that.
  std::optional<DensePlan> dense{};
  // Engines that keep spectra in memory take this many items and groups at a time.
  int64_t batch_chunk = 0;
  int64_t group_chunk = 0;
  // And they make this many of a group's channels at a time, forward and backward.
  int64_t output_chunk = 0;
  int64_t input_chunk = 0;
  int64_t workspace = 0;
  PerResult<double> seconds{};  // Estimated, for each result made alone.

  // Tensor cores serve fp32 with each operand split into two fp16 parts, and three products.
  [[nodiscard]] bool splits_operands() const {
    return (engine == Engine::kFused || engine == Engine::kStaged) && precision == kFp32 && !cpu;
  }
  [[nodiscard]] bool runs_line_kernels() const { return line && engine != Engine::kSimulated; }
};

}  // namespace halfwave

// What the caller asks for, and what each family of kernels is asked to plan.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/core/device.h"
#include "kernels/core/problem.h"

namespace halfwave {

enum class Engine : std::uint8_t { kFused, kVendor, kSimulated, kDirect, kStaged, kToeplitz };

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
  std::optional<Format> precision{};  // None for "auto".
  std::optional<Engine> engine{};     // None for "auto" and "fft".
  bool fft_only = false;
  bool may_mask = true;            // Taps of zero are a mask. Not so where they are a signal.
  bool multiplies_padding = true;  // An infinite tap then makes NaNs of it, as in torch.
  bool widened = false;            // The fp32 tensors stand for 16-bit ones.
  int64_t workspace_limit = int64_t{1} << 30;
  bool timed = false;           // The choice is made by timing the candidates.
  bool fixed_sizes = false;     // They will stay, and so are worth tiles of their own.
  bool tf32 = false;            // Direct convolution may round fp32 operands.
  int threads = 1;              // On the CPU.
  bool kernels_failed = false;  // Ours for the GPU, on this problem.

  auto operator<=>(const Request&) const = default;
};

// How long_conv and the signal functions spell "auto" to the operator: see the flags of a Request.
inline constexpr std::string_view kAutoForSequences = "auto:sequence";
inline constexpr std::string_view kAutoForWidenedSequences = "auto:sequence16";
inline constexpr std::string_view kAutoForSignals = "auto:signal";

constexpr std::string_view spell_auto(std::string_view precision, std::string_view spelling) {
  return precision == "auto" ? spelling : precision;
}

// Throws std::invalid_argument for a name that it does not know.
Request parse_request(std::string_view precision, std::string_view algorithm);

// A problem for one engine, in one precision.
struct Job {
  Problem problem;
  Request request{};
  Device device{};
  Engine engine = Engine::kDirect;
  Format precision{};  // Of the transforms' operands.

  // The format of their sums, of the filter's spectrum and of the products. A simulation's own
  // roundings must vanish beside those that it simulates.
  [[nodiscard]] Format sums() const {
    const bool wide =
        engine == Engine::kSimulated ? !precision.fits_in({8, 10}) : precision == kFp64;
    return wide ? kFp64 : kFp32;
  }
  // Holds values that are not under a scale, such as a gradient that is yet to be folded.
  [[nodiscard]] Format unscaled_format() const { return problem.dtype == kFp64 ? kFp64 : sums(); }

  [[nodiscard]] bool has_16_bit_results() const {
    return is_16_bit(problem.dtype) || request.widened;
  }
  // The relative error that the default precision promises.
  [[nodiscard]] double tolerance() const {
    return has_16_bit_results() ? 0x1p-6 : problem.dtype == kFp32 ? 0x1p-12 : 0x1p-40;
  }
  [[nodiscard]] bool sums_directly() const {
    return engine == Engine::kDirect || engine == Engine::kToeplitz;
  }
  // Whether results that the transform's noise could spoil are found, and summed directly.
  [[nodiscard]] bool checked() const { return !request.precision && !sums_directly(); }

  [[nodiscard]] bool runs_kernels() const {
    return engine == Engine::kFused || engine == Engine::kStaged;
  }
  [[nodiscard]] bool runs_cpu_kernels() const { return runs_kernels() && device.vector_lanes > 0; }
  // Tensor cores serve fp32 with each operand split into two fp16 parts, and three products.
  [[nodiscard]] bool splits_operands() const {
    return runs_kernels() && !runs_cpu_kernels() && precision == kFp32;
  }
};

// A plan, or the reason why there is none.
template <class Plan>
struct Supported {
  Supported(Plan plan) : plan(std::move(plan)) {}
  Supported(std::string_view reason) : reason(reason) {}
  Supported(const char* reason) : reason(reason) {}

  std::optional<Plan> plan;
  std::string_view reason;
};

}  // namespace halfwave

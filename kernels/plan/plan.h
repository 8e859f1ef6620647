// Problem -> Plan: which engine runs, in what precision, at what sizes, and why.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/plan/device.h"
#include "kernels/plan/line_plan.h"
#include "kernels/plan/periods.h"
#include "kernels/plan/problem.h"
#include "kernels/plan/tiling.h"

namespace halfwave {

enum class Engine : std::uint8_t { kFused, kVendor, kSimulated, kDirect, kStaged };

std::string_view engine_name(Engine engine);

// What the caller asked for.
struct Request {
  std::optional<Format> precision;  // None for "auto".
  std::optional<Engine> engine;     // None for "auto" and "fft".
  bool fft_only = false;
  int64_t workspace_limit = int64_t{1} << 30;

  auto operator<=>(const Request&) const = default;
};

// Throws std::invalid_argument for a name that it does not know.
Request parse_request(std::string_view precision, std::string_view algorithm);

struct Plan {
  Engine engine = Engine::kDirect;
  Format precision{};  // Of the transforms' operands.
  Format sums{};       // Of their sums, the filter's spectrum and the products: fp32 or fp64.
  bool precision_named = false;
  AxisPlans axes{};
  // Of the fused engine, and of the simulated one where it stands for that. Their periods take the
  // place of `axes`.
  std::optional<Tilings> tilings{};
  // Of the fused and staged engines in 1-D, and of the simulated one where it stands for them.
  std::optional<LinePlan> line{};
  // Engines that keep spectra in memory take this many items and groups at a time.
  int64_t batch_chunk = 0;
  int64_t group_chunk = 0;
  // And they make this many of a group's channels at a time, forward and backward.
  int64_t output_chunk = 0;
  int64_t input_chunk = 0;
  int64_t workspace = 0;
  std::string_view reason{};

  // Tensor cores serve fp32 with each operand split into two fp16 parts, and three products.
  [[nodiscard]] bool splits_operands() const {
    return (engine == Engine::kFused || engine == Engine::kStaged) && precision == kFp32;
  }
  [[nodiscard]] bool runs_line_kernels() const { return line && engine != Engine::kSimulated; }
};

// Throws std::runtime_error, with the reason, if a named engine cannot serve the problem.
Plan make_plan(const Problem& problem, const Request& request, const Device& device);

std::string describe(const Problem& problem, const Plan& plan, const Device& device);

}  // namespace halfwave

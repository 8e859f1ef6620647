// What the planner knows of the processor that a convolution will run on.
#pragma once

#include <compare>

namespace halfwave {

struct Device {
  bool gpu = false;
  int architecture = 0;  // 90 for sm_90; 0 where this build has no kernels for the device.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;
  int shared_bytes_per_multiprocessor = 0;
  int vector_lanes = 0;       // Floats in a CPU's vector; 0 where the CPU kernels are not to run.
  int cache_bytes = 0;        // Of a CPU core's own.
  int sixteen_bit_level = 0;  // Of a CPU: 1 with bf16 products, 2 with matrix units and fp16 too.

  [[nodiscard]] constexpr bool has_cufft() const { return architecture > 0; }
  [[nodiscard]] constexpr bool has_tensor_cores() const { return architecture >= 80; }

  // Nominal, for the cost models: the time of a launch or of a call to ATen, and the bytes that
  // the card or one core reads and writes in a second.
  [[nodiscard]] constexpr double call_seconds() const { return gpu ? 6e-6 : 5e-6; }
  [[nodiscard]] constexpr double bandwidth() const { return gpu ? 3e12 : 1e10; }

  auto operator<=>(const Device&) const = default;
};

inline constexpr Device kHost{};
inline constexpr Device kH100{.gpu = true,
                              .architecture = 90,
                              .multiprocessors = 132,
                              .shared_bytes_per_block = 227 << 10,
                              .shared_bytes_per_multiprocessor = 228 << 10};

}  // namespace halfwave

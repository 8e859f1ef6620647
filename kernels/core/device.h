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
  // A GPU's published rates. The cost models are fitted to an H200, whose these are.
  int gigabytes_a_second = 4800;
  int megahertz = 1980;
  int tensor_flops_a_cycle = 4096;  // Of a multiprocessor, on 16-bit operands with fp32 sums.
  int fp64_slowdown = 2;

  [[nodiscard]] constexpr bool has_cufft() const { return architecture > 0; }
  [[nodiscard]] constexpr bool has_tensor_cores() const { return architecture >= 80; }
  [[nodiscard]] constexpr bool has_clusters() const { return architecture >= 90; }
  [[nodiscard]] constexpr bool has_bulk_copies() const { return architecture >= 90; }

  // Nominal, for the cost models: the time of a launch or of a call to ATen, and the bytes that
  // the card or one core reads and writes in a second.
  [[nodiscard]] constexpr double call_seconds() const { return gpu ? 6e-6 : 5e-6; }
  [[nodiscard]] constexpr double bandwidth() const { return gpu ? 3e12 * memory_speed() : 1e10; }
  // Of a GPU: to copy a source from channels-last and a result back, which have so many bytes in
  // all.
  [[nodiscard]] constexpr double transposing_seconds(double bytes) const {
    return call_seconds() + 1.7 * bytes / bandwidth();
  }

  // As multiples of an H200's.
  [[nodiscard]] constexpr double memory_speed() const { return gigabytes_a_second / 4800.0; }
  [[nodiscard]] constexpr double clock_speed() const { return megahertz / 1980.0; }
  [[nodiscard]] constexpr double scalar_speed() const {
    return multiprocessors > 0 ? clock_speed() * multiprocessors / 132 : 1;
  }
  [[nodiscard]] constexpr double tensor_speed() const {
    return scalar_speed() * tensor_flops_a_cycle / 4096;
  }
  // Of one mma.sync, in cycles. On Hopper and later it reaches only a part of the peak.
  [[nodiscard]] constexpr double mma_slowdown() const {
    return tensor_flops_a_cycle < 2560 ? 2560.0 / tensor_flops_a_cycle : 1;
  }
  [[nodiscard]] constexpr double mma_speed() const { return scalar_speed() / mma_slowdown(); }

  auto operator<=>(const Device&) const = default;
};

// NVIDIA publishes this, but its driver does not tell. GeForce cards sum in fp32 at half the rate.
constexpr int tensor_flops_a_cycle(int architecture, bool geforce) {
  if (architecture == 80) return 2048;
  if (architecture == 90) return 4096;
  if (architecture / 10 == 10) return 8192;
  return geforce ? 512 : 1024;
}

inline constexpr Device kHost{};
inline constexpr Device kH200{.gpu = true,
                              .architecture = 90,
                              .multiprocessors = 132,
                              .shared_bytes_per_block = 227 << 10,
                              .shared_bytes_per_multiprocessor = 228 << 10};

}  // namespace halfwave

// A checked call of the FFT, and the engines that run it.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string_view>

#include "kernels/core/format.h"
#include "kernels/fft/plan.h"

namespace halfwave::fft {

enum class Norm : unsigned char { kBackward, kOrtho, kForward };

struct Request {
  int64_t axes = 1;
  bool inverse = false;
  Norm norm = Norm::kBackward;
  std::optional<Format> precision;

  // Throws, and names the argument that is wrong.
  static Request checked(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                         std::string_view precision);

  // What the sums over `points` are multiplied by.
  [[nodiscard]] double scale(int64_t points) const;
};

at::ScalarType result_dtype(const at::Tensor& input);

struct Route {
  enum Engine : unsigned char { kTensorCores, kSimulated, kVendor };

  Engine engine = kVendor;
  Format precision;              // The vendor's FFT rounds only its input to a narrow one.
  std::vector<FftRadices> axes;  // The last axis first.
  std::vector<FftPass> passes;   // On tensor cores.
};

// From a bounded cache.
std::shared_ptr<const Route> route_of(const at::Tensor& input, const Request& request);

// `input` is complex and not empty, and the result is contiguous, with its dtype. The first takes
// no complex128; the second takes every route, and scales and narrows such input on the way.
at::Tensor on_tensor_cores(const at::Tensor& input, const Request& request,
                           std::span<const FftPass> passes);
at::Tensor with_aten(const at::Tensor& input, const Request& request, const Route& route);

}  // namespace halfwave::fft

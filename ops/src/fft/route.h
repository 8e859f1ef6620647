// A checked call of the FFT on a tensor's last axes, and the engines that run it.
#pragma once

#include <ATen/core/Tensor.h>
#include <halfwave/fft.h>

#include <memory>
#include <string_view>

#include "kernels/core/format.h"
#include "kernels/fft/plan.h"

namespace halfwave::fft {

enum class Norm : unsigned char { kBackward, kOrtho, kForward };

// None for "auto". Throws for a name that it does not know.
std::optional<Format> checked_precision(std::string_view precision);

struct Request {
  int64_t axes = 1;
  bool inverse = false;
  Norm norm = Norm::kBackward;
  std::optional<Format> precision;

  // Throws, and names the argument that is wrong.
  static Request checked(const at::Tensor& input, int64_t axes, bool inverse, std::string_view norm,
                         std::string_view precision);

  [[nodiscard]] at::IntArrayRef sizes(const at::Tensor& tensor) const {
    return tensor.sizes().slice(tensor.dim() - axes);
  }
  // What the sums over `points` are multiplied by.
  [[nodiscard]] double scale(int64_t points) const;
  // Whether it names a precision that the vendor's FFT lacks.
  [[nodiscard]] bool rounds() const {
    return precision && precision != kFp32 && precision != kFp64;
  }
};

// Complex.
at::ScalarType result_dtype(const at::Tensor& input);

struct Route {
  enum Engine : unsigned char {
    kTensorCores,
    kSimulated,
    kVendor,
    // One axis with a large prime factor: as one product on tensor cores, or if it is long as a
    // convolution at a size without.
    kMatrix,
    kChirp,
    kByAxis,  // Each axis takes a route of its own.
  };

  Engine engine = kVendor;
  Format precision;              // The vendor's FFT rounds only its input to a narrow one.
  std::vector<FftRadices> axes;  // The last axis first.
  std::vector<FftPass> passes;   // On tensor cores.
};

// For axes of these sizes, of a tensor like `input`. From a bounded cache.
std::shared_ptr<const Route> route_of(const at::Tensor& input, at::IntArrayRef sizes,
                                      std::optional<Format> precision);
Explanation explain_complex(const at::Tensor& input, at::IntArrayRef sizes,
                            std::optional<Format> precision);

// That of the convolution which stands for a transform of this length.
int64_t chirp_size(int64_t length);

// Below, `input` is not empty, and the result is contiguous.

// The result has the complex input's dtype. The second takes no complex128; the third takes every
// route, and scales and narrows such input on the way.
at::Tensor complex_transform(const at::Tensor& input, const Request& request);
at::Tensor on_tensor_cores(const at::Tensor& input, const Request& request,
                           std::span<const FftPass> passes);
at::Tensor with_aten(const at::Tensor& input, const Request& request, const Route& route);

// Between real rows of this length and their half spectra. A column of those that stands for two
// counts double in the inverse; but in the two adjoints it counts double going forward, and once
// going back.
struct RealRows {
  int64_t length = 0;
  bool adjoint = false;
};

at::Tensor real_transform(const at::Tensor& input, const Request& request, RealRows rows);
Explanation explain_real(const at::Tensor& input, const Request& request);

// In the input's own precision, which is fp32 or fp64.
at::Tensor by_vendor(const at::Tensor& input, const Request& request,
                     std::optional<RealRows> rows = {});

// A view of the columns of a half spectrum that stand for two.
inline at::Tensor doubled_columns(const at::Tensor& spectrum, int64_t length) {
  return spectrum.slice(-1, 1, (length + 1) / 2);
}

}  // namespace halfwave::fft

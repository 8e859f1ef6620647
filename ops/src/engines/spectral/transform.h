// The part in which the vendor and simulated engines differ.
#pragma once

#include <memory>

#include "ops/src/engines/common/numerics.h"
#include "ops/src/engines/common/tiles.h"

namespace halfwave {

// Maps planes [..., spatial axes] in the job's `sums` format to complex spectra [..., frequency]
// and back, so that output = input * conj(taps) at each frequency. Input and output are rounded to
// the job's precision on the way; taps never are.
class Transform {
 public:
  virtual ~Transform() = default;

  [[nodiscard]] virtual at::Tensor fft(const at::Tensor& planes, Role role) const = 0;
  [[nodiscard]] virtual at::Tensor ifft(const at::Tensor& spectra, Role role) const = 0;
};

// Both keep a reference to the job.
std::unique_ptr<Transform> make_vendor_transform(const FftJob& job);
std::unique_ptr<Transform> make_simulated_transform(const FftJob& job, at::Device device);

// The last axis of its spectra is [plane, frequency].
std::unique_ptr<Transform> make_plane_by_plane_transform(const FftJob& job, at::Device device);

// The spectra of `result`, from those of the two other roles, in Role's order. Their leading axes
// broadcast. The caller conjugates.
at::Tensor sum_along_depth(const Axis& depth, Role result, const at::Tensor& first,
                           const at::Tensor& second);

// Of a problem that needs no tiles.
at::Tensor convolve_whole(const FftJob& job, const Chunks& chunks, const ForwardTensors& tensors);
// The input's and the weight's gradients.
GradientList whole_gradients(const FftJob& job, const Chunks& chunks,
                             const BackwardTensors& tensors, GradientMask mask);

}  // namespace halfwave

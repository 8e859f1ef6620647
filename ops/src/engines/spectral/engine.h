// The engines that are made of ATen's operators, and differ only in their Transform.
#pragma once

#include <memory>
#include <vector>

#include "kernels/spectral/plan.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/engines/common/tiles.h"
#include "ops/src/engines/engine.h"

namespace halfwave::spectral {

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors, Noises& noises);
GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises);
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question);

}  // namespace halfwave::spectral

namespace halfwave {

// Maps planes [..., spatial axes] to complex spectra [..., frequency] in the job's `sums` format
// and back, so that output = input * conj(taps) at each frequency. Input and output are rounded to
// the job's precision on the way; taps never are.
class Transform {
 public:
  virtual ~Transform() = default;

  // Of the planes over their `scale`.
  [[nodiscard]] virtual at::Tensor fft(const at::Tensor& planes, const at::Tensor& scale,
                                       Role role) const = 0;
  // It may overwrite the spectra.
  [[nodiscard]] virtual at::Tensor ifft(const at::Tensor& spectra, Role role) const = 0;
  // The ratio of a signal's energy as a spectrum to that as a plane, at least.
  [[nodiscard]] virtual double gain() const = 0;
  // What the results of `ifft` are still to be multiplied by.
  [[nodiscard]] virtual double normalisation() const { return 1; }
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

// Of a problem that needs no tiles. They fill in its levels, or add to those of the weight's
// gradient, if there are any.
at::Tensor convolve_whole(const FftJob& job, const Chunks& chunks, const ForwardTensors& tensors,
                          const at::Tensor& levels);
// The input's and the weight's gradients.
GradientList whole_gradients(const FftJob& job, const Chunks& chunks,
                             const BackwardTensors& tensors, GradientMask mask,
                             const PerResult<at::Tensor>& levels);

// The plan's matrices and twiddles as tensors, kept from call to call.
struct StageTensors {
  at::Tensor matrix;
  // [frequency, 1, remaining position, 1] and [frequency, 2, remaining position, 1], holding the
  // real part and (-imaginary, imaginary). Undefined for an axis's last stage.
  at::Tensor twiddle_real;
  at::Tensor twiddle_cross;
};

// The stages of one axis, in the plan's `sums` format. Matrices are rounded unless for the taps.
std::vector<StageTensors> stage_tensors(const Axis& axis, const AxisPlan& axis_plan, Role role,
                                        const Job& job, at::Device device);

}  // namespace halfwave

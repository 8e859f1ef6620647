// The vendor engine's transform: cuFFT on the GPU, and ATen's FFT elsewhere.
#include <ATen/ops/div.h>
#include <ATen/ops/fft_fft.h>
#include <ATen/ops/fft_ifft.h>
#include <ATen/ops/fft_irfftn.h>
#include <ATen/ops/fft_rfftn.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include <cmath>

#include "ops/src/engines/common/placement.h"
#include "ops/src/engines/spectral/engine.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

class VendorTransform : public Transform {
 public:
  explicit VendorTransform(const FftJob& job)
      : job_(job),
        fft_sizes_(fft_sizes_of(job.problem, job.fft_sizes)),
        points_(static_cast<double>(point_count(job.fft_sizes))) {}

  [[nodiscard]] at::Tensor fft(const at::Tensor& planes, const at::Tensor& scale,
                               Role role) const override {
    at::Tensor samples = planes;
    at::DimVector sizes(planes.sizes());
    for (int i = 0; i < rank(); ++i) {
      if (has_padding(i, role)) samples = pad(samples, dim(planes, i), axis(i));
      sizes[dim(planes, i)] = i < pruned_axes(role) ? samples.size(dim(planes, i)) : fft_sizes_[i];
    }
    const at::Tensor periodic = planes.new_zeros(sizes, dtype_of(job_.sums()));
    at::Tensor place = placed(periodic, role, pruned_axes(role), rank());
    if (planes.is_cpu() && planes.element_size() < place.element_size()) {
      place.copy_(samples).div_(scale);  // Or else ATen would cast them to a copy first.
    } else {
      at::div_out(place, samples, scale);
    }
    if (job_.device.has_cufft())
      return at::view_as_complex(run_cufft(periodic, role, /*inverse=*/false)).flatten(-rank());
    at::Tensor spectra =
        at::fft_rfftn(periodic, at::IntArrayRef(fft_sizes_).slice(pruned_axes(role)));
    for (int i = pruned_axes(role) - 1; i >= 0; --i) {
      at::DimVector longer(spectra.sizes());
      longer[dim(planes, i)] = fft_sizes_[i];
      const at::Tensor lines = spectra.new_zeros(longer);
      placed(lines, role, i, i + 1).copy_(spectra);
      spectra = at::fft_fft(lines, std::nullopt, i - rank());
    }
    return spectra.flatten(-rank());
  }

  [[nodiscard]] at::Tensor ifft(const at::Tensor& spectra, Role role) const override {
    std::vector<int64_t> frequencies = fft_sizes_;
    frequencies.back() = frequencies.back() / 2 + 1;
    at::Tensor shaped = spectra.unflatten(-1, frequencies);
    const int pruned = pruned_axes(role);
    for (int i = 0; i < pruned; ++i)
      shaped = placed(at::fft_ifft(shaped, std::nullopt, i - rank()), role, i, i + 1);
    at::Tensor planes = placed(
        job_.device.has_cufft() ? run_cufft(at::view_as_real(shaped), role, /*inverse=*/true)
                                : at::fft_irfftn(shaped, at::IntArrayRef(fft_sizes_).slice(pruned)),
        role, pruned, rank());
    for (int i = 0; i < rank(); ++i) {
      if (has_padding(i, role)) planes = fold(planes, dim(planes, i), axis(i));
    }
    return planes;
  }

  [[nodiscard]] double gain() const override { return points_ / 2; }
  [[nodiscard]] double normalisation() const override {
    return job_.device.has_cufft() ? 1 / points_ : 1;
  }

 private:
  [[nodiscard]] int rank() const { return job_.problem.rank; }
  [[nodiscard]] int64_t dim(const at::Tensor& planes, int i) const {
    return planes.dim() - rank() + i;
  }
  [[nodiscard]] const Axis& axis(int i) const { return job_.problem.axes()[i]; }
  [[nodiscard]] bool has_padding(int i, Role role) const {
    return role == Role::kInput && axis(i).repeats_samples();
  }

  // On a CPU, the first axes are transformed apart where most of their lines are zeros, or dropped.
  [[nodiscard]] int pruned_axes(Role role) const {
    int count = 0;
    while (!job_.device.gpu && count + 1 < rank() &&
           2 * axis(count).placement(role).count <= fft_sizes_[count])
      ++count;
    return count;
  }

  // The input and the taps move along together, until neither wraps. Then each role is a view.
  [[nodiscard]] at::Tensor placed(at::Tensor periodic, Role role, int from_axis,
                                  int to_axis) const {
    for (int i = from_axis; i < to_axis; ++i) {
      const Placement own = axis(i).placement(role);
      const int64_t first =
          own.first + (role == Role::kOutput ? 0 : std::max<int64_t>(axis(i).before, 0));
      periodic = periodic.slice(dim(periodic, i), first, first + own.extent(), own.step);
    }
    return periodic;
  }

  // In the tensor's precision. A spectrum has a last axis of (real, imaginary).
  [[nodiscard]] at::Tensor cufft(const at::Tensor& source, bool inverse) const {
    at::DimVector sizes(source.sizes().slice(0, source.dim() - rank() - int{inverse}));
    const int64_t count = c10::multiply_integers(sizes);
    sizes.append(fft_sizes_.begin(), fft_sizes_.end());
    if (!inverse) {
      sizes.back() = sizes.back() / 2 + 1;
      sizes.push_back(2);
    }
    at::Tensor result = source.new_empty(sizes);
    gpu::real_fft(
        {source.data_ptr(), result.data_ptr(), format_of(source), fft_sizes_, count, inverse},
        source.device());
    return result;
  }

  // In the role's precision.
  [[nodiscard]] at::Tensor run_cufft(const at::Tensor& values, Role role, bool inverse) const {
    if (role == Role::kTaps || job_.precision == job_.sums())
      return cufft(values.contiguous(), inverse);
    // No partial sum exceeds the operand's L1 norm, and so sqrt(2 points) times the L2 norm of what
    // is stored. The scale keeps that under 2^15.
    const at::Tensor lines = values.flatten(-rank() - int{inverse});
    const at::Tensor norms = at::linalg_vector_norm(lines, 2, -1, /*keepdim=*/true, at::kDouble);
    const at::Tensor scale =
        power_of_two_below(norms.mul(std::sqrt(2 * points_) * 0x1p-14), kFp32.smallest_normal());
    const at::Tensor operand = lines.div(scale.to(at::kFloat)).to(dtype_of(job_.precision));
    const at::Tensor result = cufft(operand.contiguous().view(values.sizes()), inverse);
    return result.flatten(lines.dim() - 1).mul(scale.to(at::kFloat)).view(result.sizes());
  }

  const FftJob& job_;
  std::vector<int64_t> fft_sizes_;
  double points_;
};

}  // namespace

std::unique_ptr<Transform> make_vendor_transform(const FftJob& job) {
  return std::make_unique<VendorTransform>(job);
}

}  // namespace halfwave

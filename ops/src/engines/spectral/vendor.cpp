// The vendor engine's transform: cuFFT on the GPU, and ATen's FFT elsewhere.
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

  [[nodiscard]] at::Tensor fft(const at::Tensor& planes, Role role) const override {
    at::Tensor periodic = planes;
    for (int i = rank() - 1; i >= 0; --i) periodic = axis(i).embed(periodic, dim(planes, i), role);
    if (!job_.device.has_cufft()) return at::fft_rfftn(periodic, fft_sizes_).flatten(-rank());
    const at::Tensor spectra = run_cufft(periodic, role, /*inverse=*/false);
    return at::view_as_complex(spectra).flatten(-rank());
  }

  [[nodiscard]] at::Tensor ifft(const at::Tensor& spectra, Role role) const override {
    std::vector<int64_t> frequencies = fft_sizes_;
    frequencies.back() = frequencies.back() / 2 + 1;
    const at::Tensor shaped = spectra.unflatten(-1, frequencies);
    at::Tensor planes = job_.device.has_cufft()
                            ? run_cufft(at::view_as_real(shaped), role, /*inverse=*/true)
                            : at::fft_irfftn(shaped, fft_sizes_);
    for (int i = 0; i < rank(); ++i) planes = axis(i).extract(planes, dim(planes, i), role);
    return planes;
  }

  [[nodiscard]] double gain() const override { return points_ / 2; }

 private:
  [[nodiscard]] int rank() const { return job_.problem.rank; }
  [[nodiscard]] int64_t dim(const at::Tensor& planes, int i) const {
    return planes.dim() - rank() + i;
  }
  [[nodiscard]] PeriodicAxis axis(int i) const {
    return {job_.problem.axes()[i], fft_sizes_[i], Wrap::kCyclic};
  }

  // In the role's precision.
  [[nodiscard]] at::Tensor run_cufft(const at::Tensor& values, Role role, bool inverse) const {
    const double gain = inverse ? 1 / points_ : 1;
    if (role == Role::kTaps || job_.precision == job_.sums()) {
      at::Tensor result = gpu::real_fft(values.contiguous(), fft_sizes_, inverse);
      return inverse ? result.mul_(gain) : result;
    }
    // No partial sum exceeds the operand's L1 norm, and so sqrt(2 points) times the L2 norm of what
    // is stored. The scale keeps that under 2^15.
    const at::Tensor lines = values.flatten(-rank() - int{inverse});
    const at::Tensor norms = at::linalg_vector_norm(lines, 2, -1, /*keepdim=*/true, at::kDouble);
    const at::Tensor scale =
        power_of_two_below(norms.mul(std::sqrt(2 * points_) * 0x1p-14), kFp32.smallest_normal());
    const at::Tensor operand = lines.div(scale.to(at::kFloat)).to(dtype_of(job_.precision));
    const at::Tensor result =
        gpu::real_fft(operand.contiguous().view(values.sizes()), fft_sizes_, inverse);
    return result.flatten(lines.dim() - 1).mul(scale.mul(gain).to(at::kFloat)).view(result.sizes());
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

#include "ops/src/engines/spectral/engine.h"

#include <ATen/ExpandUtils.h>

#include "ops/src/engines/common/placement.h"

namespace halfwave {
namespace {

FftJob without_depth(FftJob job) {
  job.problem.rank = 2;
  job.problem.all_axes = {job.problem.all_axes[1], job.problem.all_axes[2], Axis{}};
  job.fft_sizes = {job.fft_sizes[1], job.fft_sizes[2], AxisPlan{}};
  return job;
}

at::Tensor by_plane(const at::Tensor& spectra, const Axis& depth, Role role) {
  return spectra.unflatten(-1, {depth.length(role), -1});
}

class PlaneByPlane : public Transform {
 public:
  PlaneByPlane(const FftJob& job, at::Device device)
      : depth_(job.problem.axes()[0]),
        plane_job_(without_depth(job)),
        planes_(make_simulated_transform(plane_job_, device)) {}

  [[nodiscard]] at::Tensor fft(const at::Tensor& planes, const at::Tensor& scale,
                               Role role) const override {
    return planes_->fft(planes, scale, role).flatten(-2);
  }

  [[nodiscard]] at::Tensor ifft(const at::Tensor& spectra, Role role) const override {
    return planes_->ifft(by_plane(spectra, depth_, role), role);
  }

  [[nodiscard]] double gain() const override { return planes_->gain(); }

 private:
  Axis depth_;
  FftJob plane_job_;
  std::unique_ptr<Transform> planes_;
};

}  // namespace

std::unique_ptr<Transform> make_plane_by_plane_transform(const FftJob& job, at::Device device) {
  return std::make_unique<PlaneByPlane>(job, device);
}

at::Tensor sum_along_depth(const Axis& depth, Role result, const at::Tensor& first,
                           const at::Tensor& second) {
  const Role first_role = result == Role::kInput ? Role::kTaps : Role::kInput;
  const Role second_role = result == Role::kOutput ? Role::kTaps : Role::kOutput;
  const at::Tensor a = by_plane(first, depth, first_role);
  const at::Tensor b = by_plane(second, depth, second_role);
  at::DimVector sizes = at::infer_size_dimvector(a.select(-2, 0).sizes(), b.select(-2, 0).sizes());
  sizes.insert(sizes.end() - 1, depth.length(result));
  const at::Tensor sum = a.new_zeros(sizes);

  for (int64_t tap = 0; tap < depth.taps; ++tap) {
    const TapReach reach = tap_reach(depth, tap);
    const auto joined = [&](const at::Tensor& spectra, Role role) {
      if (role == Role::kTaps) return spectra.narrow(-2, tap, 1);
      if (role == Role::kOutput) return spectra.narrow(-2, reach.first_output, reach.count);
      return spectra.slice(-2, reach.first_input, reach.first_input + reach.count * depth.stride,
                           depth.stride);
    };
    const at::Tensor products = joined(a, first_role).mul(joined(b, second_role));
    joined(sum, result).add_(result == Role::kTaps ? products.sum(-2, /*keepdim=*/true) : products);
  }
  return sum.flatten(-2);
}

}  // namespace halfwave

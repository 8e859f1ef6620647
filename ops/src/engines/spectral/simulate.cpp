// The simulated engine's transform: the GPU's tables applied by ATen's matrix products, with every
// operand rounded where a tensor core's would be.
//
// Data is held as [positions, planes], so that a stage is one large product. The FFT runs from the
// last axis to the first, and leaves each as [frequency, (real, imaginary)]. Each axis has its own
// imaginary unit, so the 2^rank numbers at a frequency are one multicomplex number.
#include <ATen/ops/add.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_real.h>

#include <cmath>

#include "ops/src/engines/common/placement.h"
#include "ops/src/engines/spectral/engine.h"
#include "ops/src/formats.h"

namespace halfwave {
namespace {

constexpr c10::complex<double> kI{0, 1};

// Rounds the operands of one transform's stages, under a scale for each plane.
class Rounder {
 public:
  Rounder(const FftJob& job, Role role)
      : format_(role == Role::kTaps ? job.sums() : job.precision),
        sums_(job.sums()),
        peak_exponent_(is_narrow(format_) ? format_.max_exponent() - 1
                                          : peak_exponent(job.problem, job.fft_sizes)) {}

  at::Tensor round(at::Tensor values) {
    if (format_ == sums_) return values;
    const bool has_own_range = format_.exponent_bits < sums_.exponent_bits;
    if (has_own_range && (!scale_.defined() || is_narrow(format_))) {
      const at::Tensor lines = values.reshape({-1, values.size(-1)});
      const double top = std::ldexp(1.0, peak_exponent_);
      const at::Tensor scale =
          power_of_two_below(lines.abs().amax(0), sums_.smallest_normal() * 0x1p15).div_(top);
      values = values.div(scale);
      scale_ = scale_.defined() ? scale_.mul(scale) : scale;
    }
    return round_values(values, format_);
  }

  [[nodiscard]] at::Tensor unscale(const at::Tensor& values) const {
    return scale_.defined() ? values.mul(scale_) : values;
  }

 private:
  Format format_;
  Format sums_;
  int peak_exponent_;
  at::Tensor scale_;
};

// `values` is [..., frequency, (real, imaginary), remaining position, inner], in any shape.
at::Tensor twiddle(const at::Tensor& values, const StageTensors& stage, int64_t outer, int sign) {
  const at::IntArrayRef sizes = stage.twiddle_cross.sizes();
  const at::Tensor parts = values.view({outer, sizes[0], 2, sizes[2], -1});
  return parts.mul(stage.twiddle_real).addcmul_(parts.flip(2), stage.twiddle_cross, sign);
}

// (a, b) along `dim` becomes (a + ib, a - ib): another axis's unit takes the values i and -i.
at::Tensor separate_units(const at::Tensor& values, int64_t dim) {
  at::Tensor separate = at::empty_like(values);
  for (int side = 0; side < 2; ++side) {
    at::Tensor half = separate.select(dim, side);
    at::add_out(half, values.select(dim, 0), values.select(dim, 1), side == 0 ? kI : -kI);
  }
  return separate;
}

at::Tensor join_units(const at::Tensor& values, int64_t dim) {
  const at::Tensor plus = values.select(dim, 0);
  const at::Tensor minus = values.select(dim, 1);
  return at::stack({plus.add(minus).mul_(0.5), minus.sub(plus).mul_(kI * 0.5)}, dim);
}

class SimulatedTransform : public Transform {
 public:
  SimulatedTransform(const FftJob& job, at::Device device) : job_(job), device_(device) {}

  [[nodiscard]] at::Tensor fft(const at::Tensor& planes, const at::Tensor& scale,
                               Role role) const override {
    const at::IntArrayRef leading = planes.sizes().slice(0, planes.dim() - rank());
    at::Tensor values = planes.div(scale)
                            .to(dtype_of(job_.sums()))
                            .flatten(0, std::ssize(leading) - 1)
                            .movedim(0, -1);
    for (int i = 0; i < rank(); ++i) {
      if (plan(i).stages > 1) values = long_axis(i).embed(values, i, role);
    }
    Rounder rounder(job_, role);
    values = values.contiguous();
    for (int i = rank() - 1; i >= 0; --i) values = fft_axis(values, i, role, rounder);

    values = rounder.unscale(values).view(unit_sizes());
    at::Tensor spectra = at::complex(values.select(-2, 0), values.select(-2, 1));
    for (int i = 0; i + 1 < rank(); ++i) spectra = separate_units(spectra, 2 * i + 1);
    return spectra.flatten(0, -2).t().unflatten(0, leading);
  }

  [[nodiscard]] at::Tensor ifft(const at::Tensor& spectra, Role role) const override {
    at::DimVector sizes = unit_sizes();
    sizes.erase(sizes.end() - 2);
    at::Tensor values = spectra.flatten(0, -2).t().reshape(sizes);
    for (int i = 0; i + 1 < rank(); ++i) values = join_units(values, 2 * i + 1);
    values = at::view_as_real(values).transpose(-1, -2).contiguous();

    sizes = at::DimVector(fft_sizes_of(job_.problem, job_.fft_sizes));
    sizes.push_back(-1);
    values = values.view(sizes);
    Rounder rounder(job_, role);
    for (int i = 0; i < rank(); ++i) values = ifft_axis(values, i, role, rounder);
    values = rounder.unscale(values);
    for (int i = 0; i < rank(); ++i) {
      if (plan(i).stages > 1) values = long_axis(i).extract(values, i, role);
    }
    return values.movedim(-1, 0).unflatten(0, spectra.sizes().slice(0, spectra.dim() - 1));
  }

  // Separating two units doubles it.
  [[nodiscard]] double gain() const override { return 1 << (rank() - 1); }

 private:
  [[nodiscard]] int rank() const { return job_.problem.rank; }
  [[nodiscard]] const AxisPlan& plan(int i) const { return job_.fft_sizes[i]; }
  [[nodiscard]] PeriodicAxis long_axis(int i) const {
    return {job_.problem.axes()[i], plan(i).fft_size, Wrap::kNegacyclic};
  }
  [[nodiscard]] std::vector<StageTensors> stages(int i, Role role) const {
    return stage_tensors(job_.problem.axes()[i], plan(i), role, job_, device_);
  }

  // [frequency, 2, frequency, 2, ..., planes]
  [[nodiscard]] at::DimVector unit_sizes() const {
    at::DimVector sizes;
    for (int i = 0; i < rank(); ++i) sizes.append({plan(i).fft_size / 2, 2});
    sizes.push_back(-1);
    return sizes;
  }

  // The count of separate transforms at a stage: earlier axes, times this one's finished digits.
  [[nodiscard]] int64_t outer_count(const at::Tensor& values, int i, int stage) const {
    int64_t count = c10::multiply_integers(values.sizes().slice(0, i));
    for (int earlier = 0; earlier < stage; ++earlier) count *= plan(i).radices[earlier];
    return count;
  }

  static at::Tensor apply(const at::Tensor& matrix, const at::Tensor& values, int64_t outer) {
    return exact_matmul(matrix.expand({outer, -1, -1}), values.view({outer, matrix.size(1), -1}));
  }

  // The sizes of `values`, with axis `i` left to fit.
  static at::DimVector open_sizes(const at::Tensor& values, int i) {
    at::DimVector sizes(values.sizes());
    sizes[i] = -1;
    return sizes;
  }

  at::Tensor fft_axis(at::Tensor values, int i, Role role, Rounder& rounder) const {
    const at::DimVector sizes = open_sizes(values, i);
    const std::vector<StageTensors> all = stages(i, role);
    for (int stage = 0; stage < plan(i).stages; ++stage) {
      const int64_t outer = outer_count(values, i, stage);
      values = apply(all[stage].matrix, rounder.round(values), outer);
      if (all[stage].twiddle_real.defined()) values = twiddle(values, all[stage], outer, 1);
      values = values.view(sizes);
    }
    return values;
  }

  at::Tensor ifft_axis(at::Tensor values, int i, Role role, Rounder& rounder) const {
    const at::DimVector sizes = open_sizes(values, i);
    const std::vector<StageTensors> all = stages(i, role);
    for (int stage = plan(i).stages - 1; stage >= 0; --stage) {
      const int64_t outer = outer_count(values, i, stage);
      if (all[stage].twiddle_real.defined()) {
        values = twiddle(values, all[stage], outer, -1).view(sizes);
      }
      values = apply(all[stage].matrix.t(), rounder.round(values), outer).view(sizes);
    }
    return values;
  }

  const FftJob& job_;
  at::Device device_;
};

}  // namespace

std::unique_ptr<Transform> make_simulated_transform(const FftJob& job, at::Device device) {
  return std::make_unique<SimulatedTransform>(job, device);
}

}  // namespace halfwave

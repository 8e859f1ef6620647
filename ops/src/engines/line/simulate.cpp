// The simulated engine for lines: the line kernels' tiles and matrices, applied by ATen's matrix
// products, with every operand rounded where a tensor core's would be. That includes the taps.
#include <ATen/ops/complex.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/view_as_real.h>

#include <cmath>
#include <numbers>

#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/line/engine.h"
#include "ops/src/formats.h"

namespace halfwave::line {
namespace {

class LineSimulation {
 public:
  LineSimulation(const Job& job, const Plan& plan, bool backward, at::Device device)
      : tiles_{job, plan, backward},
        plan_(plan),
        precision_(job.precision),
        twiddles_(line_twiddles(plan_.radices, device).to(at::kComplexFloat).unsqueeze(2)) {
    for (int stage = 0; stage < std::ssize(plan_.radices.stages()); ++stage) {
      const at::Tensor exact = line_matrices(plan_.radices, stage, device);
      at::Tensor rounded_part = round_values(exact, precision_);
      if (plan_.splits_table(stage))
        rounded_part = rounded_part.add(round_values(exact.sub(rounded_part), precision_));
      matrices_.push_back(rounded_part.to(at::kFloat));
    }
  }

  // Complex [frequency, items, channels, tiles]. With the tiles last, a stage is one product.
  [[nodiscard]] Scaled fft(const at::Tensor& lines, Role role) const {
    const auto [scaled, scale] = to_peak(tiles_.cut(lines.to(at::kFloat), role).movedim(3, 0));
    at::Tensor values = scaled.contiguous();
    int64_t rows = 1;
    for (const at::Tensor& matrix : matrices_) {
      if (&matrix == &matrices_.back()) values = twiddled(values, twiddles_);
      values = apply(matrix, rounded(values), rows);
      rows *= matrix.size(1) / 2;
    }
    values = values.view({rows, 2, scale.size(0), scale.size(1), scale.size(2)});
    return {at::complex(values.select(1, 0), values.select(1, 1)), scale};
  }

  // The lines whose spectra are the products of unitary ones, in float64. It fills in their
  // `levels`, if there are any.
  [[nodiscard]] at::Tensor ifft(const Scaled& product, Role role, const Scaled& source = {},
                                const at::Tensor& levels = {}) const {
    const auto [scaled, scale] =
        to_peak(at::view_as_real(product.values).movedim(-1, 1).flatten(0, 1));
    at::Tensor values = scaled.contiguous();
    int64_t rows = plan_.radices.points();
    for (auto matrix = matrices_.rbegin(); matrix != matrices_.rend(); ++matrix) {
      rows /= matrix->size(1) / 2;
      const bool across = matrix == matrices_.rbegin();
      values =
          across ? butterflies(rounded(butterflies(values, rows)), rows).div_(2) : rounded(values);
      values = apply(matrix->transpose(1, 2), values, rows);
      if (across) values = twiddled(values, twiddles_.conj());
    }
    const at::Tensor factor = product.scale.mul(scale).mul(std::sqrt(plan_.radices.points()));
    const at::Tensor tiles = values.reshape(scaled.sizes()).mul(factor).movedim(0, 3);
    if (levels.defined()) {
      const at::Tensor peak = source.scale.mul(2 << plan_.peak_exponent());
      const at::Tensor norm =
          plane_energies(source.values.movedim(0, 3), 1).sqrt().mul(source.scale);
      const double weight = plan_.staged() ? kPeakWeight * std::sqrt(plan_.fft_size()) : 0;
      set_levels(levels, tiles.norm(2, 3).maximum(tiles.abs().amax(3).mul(weight)),
                 norm.maximum(peak.mul(weight / std::numbers::sqrt2).mul(norm.sign())), peak);
    }
    return tiles_.paste(tiles, role);
  }

  // Of the correlations of these lines, which sum to `sum`, for each channel.
  [[nodiscard]] at::Tensor taps_level(const Scaled& x, const Scaled& dy, const Scaled& sum) const {
    const auto factors = [&](const Scaled& lines) {
      return energy_factors(lines.values.movedim(0, 3), 1, plan_.fft_size())
          .mul(lines.scale.square().unsqueeze(3));
    };
    return plane_energies(sum.values.movedim(0, 3), 1.0 / plan_.radices.points())
        .mul(sum.scale.square())
        .flatten()
        .add(factors(x).mul(factors(dy)).sum(at::IntArrayRef{0, 2, 3}))
        .sqrt();
  }

 private:
  [[nodiscard]] Scaled to_peak(const at::Tensor& values) const {
    const at::Tensor scale =
        power_of_two_below(values.abs().amax(0), kFp32.smallest_normal() * 0x1p15)
            .div_(std::ldexp(1.0, plan_.peak_exponent()));
    return {values.div(scale), scale.to(at::kDouble)};
  }

  [[nodiscard]] at::Tensor rounded(const at::Tensor& values) const {
    return round_values(values, precision_);
  }

  static at::Tensor apply(const at::Tensor& matrices, const at::Tensor& values, int64_t rows) {
    return exact_matmul(matrices.expand({rows, -1, -1}), values.view({rows, matrices.size(2), -1}));
  }

  // What the kernel rounds of a spectrum is the sum and the difference of each row's halves.
  static at::Tensor butterflies(const at::Tensor& values, int64_t rows) {
    const std::vector<at::Tensor> halves = values.view({rows, 2, -1}).unbind(1);
    return at::stack({halves[0].add(halves[1]), halves[0].sub(halves[1])}, 1);
  }

  static at::Tensor twiddled(const at::Tensor& values, const at::Tensor& twiddles) {
    const at::Tensor parts = values.reshape({twiddles.size(0), 2, twiddles.size(1), -1});
    const at::Tensor numbers = at::complex(parts.select(1, 0), parts.select(1, 1)).mul(twiddles);
    return at::view_as_real(numbers).movedim(-1, 1);
  }

  LineTiles tiles_;
  const Plan& plan_;
  Format precision_;
  at::Tensor twiddles_;
  std::vector<at::Tensor> matrices_;
};

// Calls `visit(of)`, where `of(tensor)` is one chunk of the tensor's `dim`.
template <class Visit>
void for_each_slice(int64_t count, int64_t chunk, int64_t dim, Visit visit) {
  for_each_chunk(count, chunk, [&](Range range) {
    visit([&](const at::Tensor& tensor) {
      return tensor.defined() ? tensor.narrow(dim, range.first, range.count) : tensor;
    });
  });
}

Noise empty_noise(const Job& job, const Plan& plan, Role made, const at::Tensor& like) {
  const Problem& problem = job.problem;
  const int64_t tiles = plan.tiles(problem.axes()[0], made != Role::kOutput);
  return {made == Role::kTaps ? empty_levels(job, {problem.groups, 1, 1}, like)
                              : empty_levels(job, {problem.batch, problem.groups, tiles}, like),
          noise_model(job, plan, made)};
}

}  // namespace

at::Tensor simulate_forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                            Noises& noises) {
  const LineSimulation simulation(job, plan, false, tensors.input.device());
  at::Tensor output = tensors.input.new_empty(
      sizes_of(job.problem, Role::kOutput, tensors.input.sizes().slice(0, 2)));
  noises.output = empty_noise(job, plan, Role::kOutput, output);
  for_each_slice(job.problem.groups, plan.chunks.groups, 1, [&](auto channels) {
    const Scaled taps = simulation.fft(channels(tensors.weight.transpose(0, 1)), Role::kTaps);
    for_each_slice(job.problem.batch, plan.chunks.items, 0, [&](auto items) {
      const Scaled input = simulation.fft(items(channels(tensors.input)), Role::kInput);
      const at::Tensor lines =
          simulation.ifft({input.values.mul(taps.values), input.scale.mul(taps.scale)},
                          Role::kOutput, input, items(channels(noises.output.levels)));
      if (tensors.bias.defined()) lines.add_(channels(tensors.bias.view({1, -1, 1})));
      items(channels(output)).copy_(lines);
    });
  });
  return output;
}

GradientList simulate_backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                               GradientMask mask, Noises& noises) {
  GradientList gradients = start_gradients(tensors, mask);
  if (mask[0]) gradients[0] = tensors.input.new_empty(tensors.input.sizes());
  if (!mask[0] && !mask[1]) return gradients;

  const LineSimulation simulation(job, plan, true, tensors.input.device());
  noises.input = empty_noise(job, plan, Role::kInput, tensors.input);
  noises.taps = empty_noise(job, plan, Role::kTaps, tensors.input);
  const at::Tensor taps_levels =
      job.checked() ? noises.taps.levels.zero_().view({1, -1, 3}) : at::Tensor();
  for_each_slice(job.problem.groups, plan.chunks.groups, 1, [&](auto channels) {
    const Scaled taps = simulation.fft(channels(tensors.weight.transpose(0, 1)), Role::kTaps);
    at::Tensor total;
    for_each_slice(job.problem.batch, plan.chunks.items, 0, [&](auto items) {
      const Scaled dy = simulation.fft(items(channels(tensors.grad_output)), Role::kOutput);
      if (mask[0]) {
        items(channels(gradients[0]))
            .copy_(simulation.ifft({dy.values.mul(taps.values.conj()), dy.scale.mul(taps.scale)},
                                   Role::kInput, dy, items(channels(noises.input.levels))));
      }
      if (!mask[1]) return;
      const Scaled x = simulation.fft(items(channels(tensors.input)), Role::kInput);
      const at::Tensor scales = x.scale.mul(dy.scale);
      const at::Tensor common = scales.amax({0, 2}, /*keepdim=*/true);
      const at::Tensor sum = dy.values.mul(x.values.conj())
                                 .mul(scales.div(common).to(at::kFloat))
                                 .sum(at::IntArrayRef{1, 3}, /*keepdim=*/true);
      const at::Tensor part = simulation.ifft({sum, common}, Role::kTaps);
      if (job.checked())
        add_taps_level(channels(taps_levels), simulation.taps_level(x, dy, {sum, common}));
      total = total.defined() ? total.add(part) : part;
    });
    if (mask[1]) channels(gradients[1].transpose(0, 1)).copy_(total);
  });
  return gradients;
}

}  // namespace halfwave::line

// The simulated engine for dense and grouped layers: the staged engine's tiles, scales and 16-bit
// spectra. Here spectra are [groups, frequency, depth, rows, channels].
#include <ATen/ops/view_as_real.h>

#include <cmath>

#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/engines/common/placement.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/common/tiles.h"
#include "ops/src/engines/dense/engine.h"

namespace halfwave::dense {
namespace {

at::Tensor part_of(const at::Tensor& tensor, int64_t dim, Range range) {
  return tensor.narrow(dim, range.first, range.count);
}

class DenseSimulation {
 public:
  DenseSimulation(const Job& job, const DensePass& pass, at::Device device)
      : job_(job), pass_(pass), tiles_(job, pass.tiling), device_(device) {}

  // The output, from the input; or the input's gradient, from the output's.
  [[nodiscard]] at::Tensor filtered(const at::Tensor& source, const at::Tensor& weight,
                                    const at::Tensor& bias, Noise& noise) const {
    const Role made = pass_.result();
    noise = empty_noise(job_, pass_.tiling, made, source);
    const at::Tensor units = signal_units(source, groups_, pass_);
    const at::Tensor weight_units = filter_units(weight, groups_, pass_);
    // As [summed channels, groups, made channels, ...], like a signal.
    const at::Tensor filters = in_groups(weight, 0).movedim(pass_.backward ? 1 : 2, 0);
    const bool folds = pass_.backward && tiles_.pads();
    at::DimVector sizes{source.size(0), weight_units.numel()};
    for (int i = 0; i < job_.problem.rank; ++i) sizes.push_back(tiles_.length(i, made));
    const at::Tensor result = source.new_zeros(sizes, folds ? at::kFloat : source.scalar_type());
    const bool stored = !DenseTask{job_.problem, pass_, job_.precision, job_.device}.sums_few();

    for_each_channels(filters.size(2), [&](Range groups, Range channels) {
      const auto own = [&](const at::Tensor& all) {
        return part_of(part_of(all, 1, groups), 2, channels);
      };
      const at::Tensor own_units = own(weight_units.unsqueeze(0));
      const at::Tensor w = fft(own(filters), own_units, Role::kTaps);
      for_each_tiles([&](Range items, Range range) {
        const at::Tensor item_units = chunk_of(units, items, groups, range);
        const at::Tensor x =
            fft(windows(source, pass_.source(), items, groups, range), item_units, pass_.source());
        at::Tensor y =
            x.new_zeros({x.size(0), x.size(1), depth_.length(made), x.size(3), w.size(4)});
        for (int64_t tap = 0; tap < depth_.taps; ++tap) {
          joined(y, made, tap)
              .add_(exact_matmul(joined(x, pass_.source(), tap), w.narrow(2, tap, 1)));
        }
        y.mul_(std::ldexp(1.0, -kFilterBits - 1));
        if (job_.checked()) {
          // [groups, rows, channels], with the highest of a volume's planes.
          const at::Tensor energies =
              factors(x)
                  .amax(1)
                  .flatten(2)
                  .matmul(factors(w, true).sum(1).transpose(2, 3).flatten(1, 2))
                  .add(plane_energies(y.movedim(1, -1), 0.5)
                           .amax(1)
                           .mul(std::ldexp(1.0, 2 * kFilterBits)));
          const auto by_tile = [&](const at::Tensor& rows) {
            return rows.unflatten(0, {range.count, items.count}).movedim(0, -1);
          };
          set_levels(part_of(part_of(own(in_groups(noise.levels, 1)), 0, items), 3, range),
                     by_tile(energies.sqrt().transpose(0, 1).mul(item_units).mul(own_units)),
                     energies.new_zeros({}), by_tile(item_units).mul(2 << pass_.peak_exponent()));
        }
        const SimulatedSpectra transform = transform_of(made);
        at::Tensor samples = ifft(transform, stored ? transform.rounded(y) : y,
                                  item_units.mul(own_units).mul(1 << kFilterBits));
        if (bias.defined()) samples.add_(spread(own(bias.view({1, groups_, -1})), samples));
        for (int64_t group = 0; group < groups.count; ++group) {
          tiles_.paste(samples.select(1, group), made, range,
                       part_of(own(in_groups(result, 1)), 0, items).select(1, group));
        }
      });
    });
    return folds ? tiles_.folded(result).to(source.scalar_type()) : result;
  }

  [[nodiscard]] at::Tensor weight_gradient(const BackwardTensors& tensors, Noise& noise) const {
    noise = empty_noise(job_, pass_.tiling, Role::kTaps, tensors.weight);
    const at::Tensor units = signal_units(tensors.grad_output, groups_, pass_);
    const at::Tensor input_units =
        balanced_units(signal_units(tensors.input, groups_, pass_), units);
    at::Tensor gradient = tensors.weight.new_empty(tensors.weight.sizes());
    for_each_channels(job_.problem.group_inputs, [&](Range groups, Range channels) {
      at::Tensor sums;
      at::Tensor energies = tensors.weight.new_zeros({}, at::kDouble);
      for_each_tiles([&](Range items, Range range) {
        const at::Tensor dy = fft(windows(tensors.grad_output, Role::kOutput, items, groups, range),
                                  chunk_of(units, items, groups, range), Role::kOutput);
        const at::Tensor x =
            fft(part_of(windows(tensors.input, Role::kInput, items, groups, range), 2, channels),
                chunk_of(input_units, items, groups, range), Role::kInput);
        if (!sums.defined())
          sums = x.new_zeros({x.size(0), x.size(1), depth_.taps, dy.size(4), x.size(4)});
        for (int64_t tap = 0; tap < depth_.taps; ++tap) {
          sums.select(2, tap).add_(exact_matmul(joined(dy, Role::kOutput, tap).flatten(2, 3).mT(),
                                                joined(x, Role::kInput, tap).flatten(2, 3)));
        }
        if (!job_.checked()) return;
        const auto by_term = [](const at::Tensor& all) {
          return all.transpose(2, 3).flatten(1, 2);
        };
        energies =
            energies.add(by_term(factors(dy).amax(1)).mT().matmul(by_term(factors(x).sum(1))));
      });
      // The kernel scales each plane by its own peak; only underflow could tell this from that.
      const at::Tensor peaks = power_of_two_below(at::view_as_real(sums).abs().amax({1, 2, 5}),
                                                  kFp32.smallest_normal() * 0x1p7)
                                   .div(0x1p6);
      const at::Tensor sum_units =
          part_of(units[0].mul(input_units[0]), 0, groups).view({1, -1, 1});
      if (job_.checked()) {
        energies = energies.add(plane_energies(sums.movedim(1, -1), 8.0 / pass_.points()).amax(1));
        add_taps_level(part_of(part_of(in_groups(noise.levels, 0), 0, groups), 2, channels).zero_(),
                       energies.sqrt().mul(sum_units.view({-1, 1, 1})).unsqueeze(3));
      }
      part_of(part_of(in_groups(gradient, 0), 0, groups), 2, channels)
          .transpose(0, 1)
          .copy_(ifft(transform_of(Role::kTaps, true), sums.div(peaks.unsqueeze(1).unsqueeze(1)),
                      sum_units.mul(peaks.transpose(0, 1)).div(2)));
    });
    return gradient;
  }

 private:
  template <class Visit>
  void for_each_channels(int64_t made, Visit visit) const {
    for_each_chunk(groups_, pass_.groups, [&](Range groups) {
      for_each_chunk(made, pass_.channels, [&](Range channels) { visit(groups, channels); });
    });
  }

  // Whole items, or else some tiles of one.
  template <class Visit>
  void for_each_tiles(Visit visit) const {
    const int64_t count = tiles_.all().count;
    for_each_chunk(job_.problem.batch, std::max<int64_t>(pass_.tiles / count, 1), [&](Range items) {
      for_each_chunk(count, pass_.tiles, [&](Range range) { visit(items, range); });
    });
  }

  [[nodiscard]] at::Tensor in_groups(const at::Tensor& tensor, int64_t dim) const {
    return tensor.unflatten(dim, {groups_, -1});
  }

  // [tiles * items, groups, channels, ...]
  [[nodiscard]] at::Tensor windows(const at::Tensor& tensor, Role role, Range items, Range groups,
                                   Range range) const {
    const at::Tensor own =
        part_of(in_groups(part_of(tensor, 0, items), 1), 1, groups).flatten(1, 2);
    return tiles_.cut(role == Role::kInput ? tiles_.padded(own) : own, role, range)
        .unflatten(1, {groups.count, -1});
  }

  static at::Tensor chunk_of(const at::Tensor& units, Range items, Range groups, Range range) {
    return part_of(part_of(units, 0, items), 1, groups).repeat({range.count, 1}).unsqueeze(2);
  }

  // [groups, depth, rows, channels, 2]. See `write_norms` in dense/transform.cuh for the floor.
  [[nodiscard]] at::Tensor factors(const at::Tensor& spectra, bool of_filters = false) const {
    const double points = pass_.points();
    const at::Tensor all = energy_factors(spectra.movedim(1, -1), of_filters ? points / 2 : 2,
                                          points, of_filters ? kCoherence * kCoherence : 1);
    const at::Tensor loud = all.sum({1, 3, 4}, /*keepdim=*/true).ne(0).squeeze(-1);
    all.select(-1, 0).add_(loud, 0x1p-28 * points);
    return all;
  }

  // Gives a value for each plane the axes of `like`.
  static at::Tensor spread(at::Tensor values, const at::Tensor& like) {
    while (values.dim() < like.dim()) values = values.unsqueeze(-1);
    return values;
  }

  [[nodiscard]] SimulatedSpectra transform_of(Role role, bool for_filter_gradient = false) const {
    const DenseLayout layout(job_.problem, pass_, role);
    return {for_filter_gradient ? mirrored(layout) : layout,
            tiles_.job().problem.axes().back().length(role), job_.precision, device_};
  }

  [[nodiscard]] at::Tensor fft(const at::Tensor& planes, const at::Tensor& units, Role role) const {
    const at::Tensor scaled = planes.div(spread(units, planes)).to(at::kFloat);
    const at::Tensor spectra =
        transform_of(role, pass_.backward && role == Role::kInput).fft(scaled);
    return (job_.problem.rank == 3 ? spectra : spectra.unsqueeze(3))
        .permute({1, 4, 3, 0, 2})
        .contiguous();
  }

  // In float64.
  [[nodiscard]] at::Tensor ifft(const SimulatedSpectra& transform, const at::Tensor& spectra,
                                const at::Tensor& units) const {
    const at::Tensor planes = spectra.permute({3, 0, 4, 2, 1}).contiguous();
    const at::Tensor samples = transform.ifft(job_.problem.rank == 3 ? planes : planes.squeeze(3));
    return samples.mul(spread(units, samples));
  }

  // The planes that a tap of the depth joins.
  [[nodiscard]] at::Tensor joined(const at::Tensor& spectra, Role role, int64_t tap) const {
    const TapReach reach = tap_reach(depth_, tap);
    if (role == Role::kOutput) return spectra.narrow(2, reach.first_output, reach.count);
    return spectra.slice(2, reach.first_input, reach.first_input + reach.count * depth_.stride,
                         depth_.stride);
  }

  const Job& job_;
  const DensePass& pass_;
  Tiles tiles_;
  at::Device device_;
  int64_t groups_ = job_.problem.groups;
  Axis depth_ = job_.problem.rank == 3 ? pass_.tiling.axes[0].tile : Axis{};
};

}  // namespace

at::Tensor simulate_forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                            Noises& noises) {
  const at::Tensor bias = tensors.bias.defined() ? tensors.bias.contiguous() : at::Tensor();
  return DenseSimulation(job, plan.forward, tensors.input.device())
      .filtered(tensors.input, tensors.weight, bias, noises.output);
}

GradientList simulate_backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                               GradientMask mask, Noises& noises) {
  const DenseSimulation simulation(job, plan.backward, tensors.input.device());
  GradientList gradients = start_gradients(tensors, {false, false, mask[2]});
  if (mask[0])
    gradients[0] = simulation.filtered(tensors.grad_output, tensors.weight, {}, noises.input);
  if (mask[1]) gradients[1] = simulation.weight_gradient(tensors, noises.taps);
  return gradients;
}

}  // namespace halfwave::dense

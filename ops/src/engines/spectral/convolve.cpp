// Convolution with spectra in memory: scale, transform, multiply, invert, undo the scale.
// Tensors are viewed as [items, groups, channels, ...] and filters as [groups, out, in, ...].
#include <ATen/ops/addcmul.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include <numeric>

#include "ops/src/engines/common/frozen.h"
#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/spectral/engine.h"
#include "ops/src/formats.h"

namespace halfwave {
namespace {

at::DimVector dims_from(int64_t first, const at::Tensor& tensor) {
  at::DimVector dims(tensor.dim() - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

bool fits_in(const at::Tensor& scales, Format format) {
  return scales.clamp(format.smallest_normal(), format.largest()).equal(scales);
}

// signal [items, groups, j, frequency] times filters [groups, i, j, frequency], summed over j.
at::Tensor mix_channels(const at::Tensor& signal, const at::Tensor& filters) {
  if (signal.size(2) == 1) return signal.mul(filters.squeeze(2));
  return exact_matmul(signal.permute({1, 3, 0, 2}), filters.permute({0, 3, 2, 1}))
      .permute({2, 0, 3, 1});
}

// [groups, out, in, frequency]: input times conj(grad_output), summed over the items.
at::Tensor correlate_items(const at::Tensor& input, const at::Tensor& grad_output) {
  if (input.size(2) == 1) return input.mul(grad_output.conj()).sum(0).unsqueeze(2);
  return exact_matmul(grad_output.conj().permute({1, 3, 2, 0}), input.permute({1, 3, 0, 2}))
      .permute({0, 2, 3, 1});
}

std::unique_ptr<Transform> make_transform(const FftJob& job, at::Device device) {
  if (job.engine == Engine::kVendor) return make_vendor_transform(job);
  return job.sums_along_depth() ? make_plane_by_plane_transform(job, device)
                                : make_simulated_transform(job, device);
}

class Spectral {
 public:
  Spectral(const FftJob& job, const Chunks& chunks, at::Device device, PerResult<at::Tensor> levels)
      : job_(job),
        problem_(job.problem),
        chunks_(chunks),
        levels_(std::move(levels)),
        has_depth_(job.sums_along_depth()),
        transform_(make_transform(job, device)) {}

  [[nodiscard]] at::Tensor forward(const ForwardTensors& tensors) const {
    at::Tensor output = tensors.input.new_empty(
        sizes_of(problem_, Role::kOutput, {problem_.batch, tensors.weight.size(0)}));
    const FrozenFilters frozen(job_, tensors.weight);
    for_each_part(problem_.group_outputs, chunks_.outputs,
                  [&](Chunk chunk) { forward_chunk(tensors, frozen, chunk, output); });
    return output;
  }

  [[nodiscard]] GradientList backward(const BackwardTensors& tensors, GradientMask mask) const {
    GradientList gradients = start_gradients(tensors, {false, mask[1], false});
    if (mask[0]) gradients[0] = tensors.input.new_empty(tensors.input.sizes());
    for_each_part(problem_.group_inputs, chunks_.inputs,
                  [&](Chunk chunk) { backward_chunk(tensors, chunk, gradients[0], gradients[1]); });
    return gradients;
  }

 private:
  // A chunk of groups, and of each some of the channels that the pass makes.
  struct Chunk {
    int64_t group;
    int64_t first;
    int64_t count;

    [[nodiscard]] at::Tensor channels(const at::Tensor& tensor, int64_t dim) const {
      return tensor.slice(dim, first, first + count);
    }
  };

  template <class Visit>
  void for_each_part(int64_t channels, int64_t count, Visit visit) const {
    for_each_chunk(problem_.groups, chunks_.groups, [&](Range groups) {
      for_each_chunk(channels, count,
                     [&](Range own) { visit(Chunk{groups.first, own.first, own.count}); });
    });
  }

  void forward_chunk(const ForwardTensors& tensors, const FrozenFilters& frozen, Chunk chunk,
                     const at::Tensor& output) const {
    const auto own = [&](const at::Tensor& tensor) {
      return chunk.channels(groups(tensor, 0, chunk.group), 1);
    };
    const int64_t index = chunk.group * problem_.group_outputs + chunk.first;
    const FilterSpectra spectra = frozen.get(index, [&] {
      const auto [values, scale] = fft_filters(own(tensors.weight));
      return FilterSpectra{values, scale};
    });
    const Scaled filters{spectra[0], spectra[1]};
    const at::Tensor bias = tensors.bias.defined() ? own(tensors.bias) : at::Tensor();
    for (int64_t item = 0; item < problem_.batch; item += chunks_.items) {
      const Scaled input = fft(items(tensors.input, item, chunk.group), Role::kInput);
      const auto part = [&](const at::Tensor& all) {
        return chunk.channels(items(all, item, chunk.group), 2);
      };
      const Scaled product{multiply(Role::kOutput, input.values, filters.values),
                           input.scale.mul(filters.scale)};
      if (job_.checked())
        measure(product, input, filters.values, Role::kOutput, part(levels_.output));
      ifft(product, Role::kOutput, part(output), bias);
    }
  }

  void backward_chunk(const BackwardTensors& tensors, Chunk chunk, const at::Tensor& grad_input,
                      const at::Tensor& grad_weight) const {
    const auto own_filters = [&](const at::Tensor& weight) {
      return chunk.channels(groups(weight, 0, chunk.group), 2);
    };
    const Scaled filters =
        grad_input.defined() ? fft_filters(own_filters(tensors.weight)) : Scaled();
    at::Tensor weight_sum;
    for (int64_t item = 0; item < problem_.batch; item += chunks_.items) {
      const auto own = [&](const at::Tensor& input) {
        return chunk.channels(items(input, item, chunk.group), 2);
      };
      const Scaled gradient = fft(items(tensors.grad_output, item, chunk.group), Role::kOutput);
      if (grad_input.defined()) {
        const Scaled product{multiply(Role::kInput, filters.values, gradient.values),
                             gradient.scale.mul(filters.scale)};
        if (job_.checked())
          measure(product, gradient, filters.values.transpose(1, 2), Role::kInput,
                  own(levels_.input));
        ifft(product, Role::kInput, own(grad_input));
      }
      if (grad_weight.defined()) {
        const at::Tensor part =
            weight_gradient(fft(own(tensors.input), Role::kInput), gradient,
                            job_.checked() ? own_filters(levels_.taps) : at::Tensor());
        weight_sum = item == 0 ? part : weight_sum.add_(part);
      }
    }
    if (grad_weight.defined()) own_filters(grad_weight).copy_(weight_sum);
  }

  // The spectra of `result`, from those of the two other roles, in Role's order.
  [[nodiscard]] at::Tensor multiply(Role result, const at::Tensor& first,
                                    const at::Tensor& second) const {
    if (!has_depth_) {
      if (result == Role::kTaps) return correlate_items(first, second);
      return result == Role::kOutput ? mix_channels(first, second.conj())
                                     : mix_channels(second, first.transpose(1, 2));
    }
    const Axis& depth = problem_.axes()[0];
    if (result == Role::kTaps) {
      return sum_along_depth(depth, result, first, second.conj()).sum(0).unsqueeze(2);
    }
    return result == Role::kOutput ? sum_along_depth(depth, result, first, second.squeeze(2).conj())
                                   : sum_along_depth(depth, result, first.squeeze(2), second);
  }

  // In fp64, so that chunks add up with no further rounding to speak of.
  [[nodiscard]] at::Tensor weight_gradient(const Scaled& input, const Scaled& gradient,
                                           const at::Tensor& levels) const {
    const at::Tensor scales = input.scale.mul(gradient.scale);
    const at::Tensor common = scales.amax(0).clamp_min(kFp64.smallest_normal());
    const at::Tensor shares = scales.div(common).to(dtype_of(job_.sums())).unsqueeze(-1);
    const double spread =
        points_ / (2 * transform_->gain());  // From a product's energy to its own.
    at::Tensor sums;
    at::Tensor energies;
    if (problem_.depthwise() && !has_depth_) {
      if (levels.defined())
        energies = energy(input.values, Role::kInput).mul_(energy(gradient.values, Role::kOutput));
      const at::Tensor products = input.values.mul_(gradient.values.conj());
      if (levels.defined()) {
        energies.add_(energy(products, Role::kTaps), spread);
        energies = energies.mul_(shares.squeeze(-1).square()).sum(0).unsqueeze(-1);
      }
      sums = at::view_as_complex(at::view_as_real(products).mul_(shares.unsqueeze(-1)).sum(0))
                 .unsqueeze(2);
    } else {
      const at::Tensor shared = input.values.mul(shares);
      sums = multiply(Role::kTaps, shared, gradient.values);
      // As [groups, channels, items and factors].
      const auto terms = [](const at::Tensor& all) { return all.permute({1, 2, 0, 3}).flatten(2); };
      if (levels.defined()) {
        energies = terms(factors(gradient.values, Role::kOutput).amax(3))
                       .matmul(terms(factors(shared, Role::kInput).sum(3)).mT());
      }
    }
    if (levels.defined()) {
      add_taps_level(
          levels.select(3, 0),
          energies.add(energy(sums, Role::kTaps), spread).sqrt_().mul_(common.unsqueeze(-1)));
    }
    return transform_->ifft(sums, Role::kTaps)
        .mul(over_planes(common.unsqueeze(-1).mul(transform_->normalisation())));
  }

  // Gives the planes of a volume whose depth is summed an axis of their own.
  [[nodiscard]] at::Tensor by_plane(const at::Tensor& spectra, Role role) const {
    return spectra.unflatten(-1, {has_depth_ ? problem_.axes()[0].length(role) : 1, -1});
  }

  // That of the highest plane.
  [[nodiscard]] at::Tensor energy(const at::Tensor& spectra, Role role) const {
    const at::Tensor planes = plane_energies(by_plane(spectra, role), transform_->gain());
    return has_depth_ ? planes.amax(-1) : planes.squeeze(-1);
  }

  // The taps' spectra are those that multiply others, and so are not normalised.
  [[nodiscard]] at::Tensor factors(const at::Tensor& spectra, Role role) const {
    const double gain = role == Role::kTaps ? points_ / 2 : transform_->gain();
    return energy_factors(by_plane(spectra, role), gain, points_,
                          role == Role::kTaps ? kCoherence * kCoherence : 1);
  }

  // `filters` are [groups, made channels, summed channels, frequency].
  void measure(const Scaled& product, const Scaled& source, const at::Tensor& filters, Role made,
               const at::Tensor& levels) const {
    const Role from = made == Role::kOutput ? Role::kInput : Role::kOutput;
    at::Tensor energies = energy(product.values, made);
    at::Tensor norms = energies.new_zeros({});
    if (filters.size(2) == 1 && !has_depth_) {
      norms = energy(source.values, from).sqrt_().mul_(source.scale);
    } else {
      // The channels of a group share a scale, under which one may be lost.
      const at::Tensor own = factors(source.values, from).amax(3);
      own.select(-1, 0).add_(own.select(-1, 0).amax(2, /*keepdim=*/true), 0x1p-100);
      energies = energies.add(own.flatten(2)
                                  .transpose(0, 1)
                                  .matmul(factors(filters, Role::kTaps).sum(3).flatten(2).mT())
                                  .transpose(0, 1));
    }
    set_levels(levels.select(3, 0), energies.sqrt_().mul_(product.scale), norms,
               source.scale.mul(2));
  }

  // Splits the channels at `dim` into groups, and takes one chunk of them.
  [[nodiscard]] at::Tensor groups(const at::Tensor& tensor, int64_t dim, int64_t first) const {
    return tensor.unflatten(dim, {problem_.groups, -1}).slice(dim, first, first + chunks_.groups);
  }

  [[nodiscard]] at::Tensor items(const at::Tensor& tensor, int64_t item, int64_t group) const {
    return groups(tensor.slice(0, item, item + chunks_.items), 1, group);
  }

  [[nodiscard]] at::Tensor over_planes(const at::Tensor& tensor) const {
    at::DimVector sizes(tensor.sizes());
    sizes.append(problem_.rank, 1);
    return tensor.view(sizes);
  }

  // The channels of a group are summed, so they share a scale: [items, groups, 1].
  [[nodiscard]] Scaled fft(const at::Tensor& planes, Role role) const {
    const Format wider = job_.unscaled_format();
    const at::Tensor peaks = peaks_of(planes, dims_from(3, planes)).to(dtype_of(wider));
    at::Tensor scale = power_of_two_below(peaks, wider.smallest_normal());
    if (scale.size(2) > 1) scale = scale.amax(2, /*keepdim=*/true);
    return {transform_->fft(planes, over_planes(scale), role), scale.to(at::kDouble)};
  }

  [[nodiscard]] Scaled fft_filters(const at::Tensor& weight) const {
    const Scaled filters = fft(weight.flatten(1, 2).unsqueeze(0), Role::kTaps);
    return {filters.values.squeeze(0).unflatten(1, weight.sizes().slice(1, 2)), filters.scale};
  }

  void ifft(const Scaled& spectra, Role role, at::Tensor result,
            const at::Tensor& bias = {}) const {
    const at::Tensor planes = transform_->ifft(spectra.values, role);
    at::Tensor scale = over_planes(spectra.scale.mul(transform_->normalisation()));
    // A CPU would make copies of everything in fp64.
    if (planes.is_cpu() && fits_in(scale, job_.sums())) scale = scale.to(planes.scalar_type());
    if (bias.defined()) {
      at::addcmul_out(result, over_planes(bias), planes, scale);
    } else {
      at::mul_out(result, planes, scale);
    }
  }

  const FftJob& job_;
  const Problem& problem_;
  const Chunks& chunks_;
  PerResult<at::Tensor> levels_;
  bool has_depth_;
  std::unique_ptr<Transform> transform_;
  double points_ = real(point_count(job_.fft_sizes));
};

}  // namespace

at::Tensor convolve_whole(const FftJob& job, const Chunks& chunks, const ForwardTensors& tensors,
                          const at::Tensor& levels) {
  return Spectral(job, chunks, tensors.input.device(), {levels}).forward(tensors);
}

GradientList whole_gradients(const FftJob& job, const Chunks& chunks,
                             const BackwardTensors& tensors, GradientMask mask,
                             const PerResult<at::Tensor>& levels) {
  return Spectral(job, chunks, tensors.input.device(), levels).backward(tensors, mask);
}

}  // namespace halfwave

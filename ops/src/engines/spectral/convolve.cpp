// Convolution with spectra in memory: scale, transform, multiply, invert, undo the scale.
// Tensors are viewed as [items, groups, channels, ...] and filters as [groups, out, in, ...].
#include <ATen/ops/addcmul.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/scalar_tensor.h>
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

// first [i, groups, term, frequency] times second [groups, j, term, frequency], summed over the
// terms. Matrix products need copies of all three, which a thin one does not repay on a CPU.
at::Tensor sum_products(const at::Tensor& first, const at::Tensor& second) {
  const auto terms = first.size(2);
  const double thinness = 1 / real(first.size(0)) + 1 / real(second.size(1)) + 1 / real(terms);
  if (!first.is_cpu() || thinness < 0.3) {
    return exact_matmul(first.permute({1, 3, 0, 2}).contiguous(),
                        second.permute({0, 3, 2, 1}).contiguous())
        .permute({2, 0, 3, 1});
  }
  at::Tensor sums = first.narrow(2, 0, 1).mul(second.select(2, 0));
  for (int64_t term = 1; term < terms; ++term)
    sums.addcmul_(first.narrow(2, term, 1), second.select(2, term));
  return sums;
}

// signal [items, groups, j, frequency] times filters [groups, i, j, frequency], summed over j. It
// may overwrite the signal.
at::Tensor mix_channels(const at::Tensor& signal, const at::Tensor& filters) {
  if (signal.size(2) > 1) return sum_products(signal, filters);
  return filters.size(1) == 1 ? signal.mul_(filters.squeeze(2)) : signal.mul(filters.squeeze(2));
}

// [groups, out, in, frequency]: input times conj(grad_output), summed over the items.
at::Tensor correlate_items(const at::Tensor& input, const at::Tensor& grad_output) {
  return sum_products(grad_output.conj_physical().transpose(0, 2), input.permute({1, 2, 0, 3}))
      .transpose(0, 1);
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
    const Scaled input = operand(tensors.input);
    const Scaled weight{tensors.weight, frozen.get(-1, [&] {
                          return FilterSpectra{filter_scales(tensors.weight)};
                        })[0]};
    const Result result = start(Role::kOutput, output, input, weight);
    for_each_part(problem_.group_outputs, chunks_.outputs, [&](Chunk chunk) {
      const auto own = [&](const at::Tensor& tensor) {
        return chunk.channels(groups(tensor, 0, chunk.group), 1);
      };
      const at::Tensor filters =
          frozen.get(chunk.group * problem_.group_outputs + chunk.first, [&] {
            return FilterSpectra{
                fft_filters(own(weight.values), weight.scale, chunk).conj_physical_()};
          })[0];
      const at::Tensor bias = tensors.bias.defined() ? own(tensors.bias) : at::Tensor();
      for (chunk.item = 0; chunk.item < problem_.batch; chunk.item += chunks_.items)
        filter(result, chunk, fft(part(input, chunk), Role::kInput), filters, bias);
    });
    finish(result);
    return output;
  }

  [[nodiscard]] GradientList backward(const BackwardTensors& tensors, GradientMask mask) const {
    GradientList gradients = start_gradients(tensors, {false, mask[1], false});
    const Scaled grad_output = operand(tensors.grad_output);
    const Scaled input = mask[1] ? operand(tensors.input) : Scaled();
    const Scaled weight{tensors.weight, mask[0] ? filter_scales(tensors.weight) : at::Tensor()};
    if (mask[0]) gradients[0] = tensors.input.new_empty(tensors.input.sizes());
    const Result result =
        mask[0] ? start(Role::kInput, gradients[0], grad_output, weight) : Result();
    for_each_part(problem_.group_inputs, chunks_.inputs, [&](Chunk chunk) {
      const auto own = [&](const at::Tensor& tensor) {
        return chunk.channels(groups(tensor, 0, chunk.group), 2);
      };
      const at::Tensor filters =
          mask[0] ? fft_filters(own(weight.values), weight.scale, chunk).transpose(1, 2)
                  : at::Tensor();
      at::Tensor weight_sum;
      for (chunk.item = 0; chunk.item < problem_.batch; chunk.item += chunks_.items) {
        const Scaled gradient = fft(part(grad_output, chunk), Role::kOutput);
        if (mask[1]) {
          const Scaled all = part(input, chunk);
          const at::Tensor term =
              weight_gradient(fft({chunk.channels(all.values, 2), all.scale}, Role::kInput),
                              gradient, job_.checked() ? own(levels_.taps) : at::Tensor());
          weight_sum = chunk.item == 0 ? term : weight_sum.add_(term);
        }
        if (mask[0]) filter(result, chunk, gradient, filters);
      }
      if (mask[1]) own(gradients[1]).copy_(weight_sum);
    });
    if (mask[0]) finish(result);
    return gradients;
  }

 private:
  // A chunk of groups, and of each some of the channels that the pass makes.
  struct Chunk {
    int64_t group;
    int64_t first;
    int64_t count;
    int64_t item = 0;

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

  // The output or the input's gradient. All that is small is worked out for the whole of it at
  // once, since each of ATen's calls has its price.
  struct Result {
    Role role = Role::kOutput;
    at::Tensor planes;
    at::Tensor source_scale;
    at::Tensor scale;   // Of the products.
    at::Tensor factor;  // Of the inverse transform's planes.
    // If the job is checked: the norms of the products, and of their one source if they have one.
    at::Tensor norms;
  };

  [[nodiscard]] Result start(Role role, const at::Tensor& planes, const Scaled& source,
                             const Scaled& weight) const {
    Result result{role,         planes.unflatten(1, {problem_.groups, -1}),
                  source.scale, source.scale.to(at::kDouble).mul(weight.scale),
                  {},           {}};
    result.factor = over_planes(result.scale.mul(transform_->normalisation()));
    // A CPU would make copies of everything in fp64.
    if (planes.is_cpu() && fits_in(result.factor, job_.sums()))
      result.factor = result.factor.to(dtype_of(job_.sums()));
    if (job_.checked())
      result.norms = planes.new_zeros({problem_.batch, problem_.groups, result.planes.size(2) + 1},
                                      dtype_of(job_.sums()));
    return result;
  }

  // `filters` are [groups, made channels, summed channels, frequency]. It may overwrite the source.
  void filter(const Result& result, Chunk chunk, const Scaled& source, const at::Tensor& filters,
              const at::Tensor& bias = {}) const {
    const bool forward = result.role == Role::kOutput;
    const Role from = forward ? Role::kInput : Role::kOutput;
    const bool single = filters.size(2) == 1 && !has_depth_;
    const at::Tensor norms = job_.checked() ? part(result.norms, chunk) : at::Tensor();
    if (norms.defined() && single) spectrum_norms(source.values, norms.slice(2, -1));
    const at::Tensor product = has_depth_
                                   ? sum_along_depth(problem_.axes()[0], result.role,
                                                     forward ? source.values : filters.squeeze(2),
                                                     forward ? filters.squeeze(2) : source.values)
                                   : mix_channels(source.values, filters);
    if (norms.defined() && single) {
      spectrum_norms(product, chunk.channels(norms, 2));
    } else if (norms.defined()) {
      // The channels of a group share a scale, under which one may be lost.
      const at::Tensor own = factors(source.values, from).amax(3);
      own.select(-1, 0).add_(own.select(-1, 0).amax(2, /*keepdim=*/true), 0x1p-100);
      const at::Tensor of_terms = own.flatten(2).transpose(0, 1).matmul(
          factors(filters, Role::kTaps).sum(3).flatten(2).mT());
      chunk.channels(norms, 2).copy_(energy(product, result.role)
                                         .add(of_terms.transpose(0, 1))
                                         .mul_(transform_->gain())
                                         .sqrt_());
    }
    const at::Tensor planes = transform_->ifft(product, result.role);
    at::Tensor own = chunk.channels(part(result.planes, chunk), 2);
    if (bias.defined()) {
      at::addcmul_out(own, over_planes(bias), planes, part(result.factor, chunk));
    } else {
      at::mul_out(own, planes, part(result.factor, chunk));
    }
  }

  void finish(const Result& result) const {
    if (!job_.checked()) return;
    const at::Tensor levels = levels_[result.role].unflatten(1, {problem_.groups, -1}).select(3, 0);
    const at::Tensor norms = result.norms.div_(std::sqrt(transform_->gain()));
    const auto set = [&](int64_t field, const at::Tensor& values, const at::Tensor& factors) {
      at::Tensor own = levels.select(-1, field);
      at::mul_out(own, values.expand_as(own), factors);
    };
    set(0, norms.slice(2, 0, -1), result.scale);
    set(1, norms.slice(2, -1), result.source_scale);
    set(2, result.source_scale, at::scalar_tensor(2));
  }

  // In fp64, so that chunks add up with no further rounding to speak of.
  [[nodiscard]] at::Tensor weight_gradient(const Scaled& input, const Scaled& gradient,
                                           const at::Tensor& levels) const {
    const at::Tensor scales = input.scale.to(at::kDouble).mul(gradient.scale);
    const at::Tensor common = scales.amax(0).clamp_min(kFp64.smallest_normal());
    const at::Tensor shares = scales.div(common).to(dtype_of(job_.sums())).unsqueeze(-1);
    const double spread =
        points_ / (2 * transform_->gain());  // From a product's energy to its own.
    at::Tensor sums;
    at::Tensor energies;
    if (problem_.group_inputs == 1 && !has_depth_) {
      if (levels.defined())
        energies = energy(gradient.values, Role::kOutput).mul_(energy(input.values, Role::kInput));
      const at::Tensor products = gradient.values.conj_physical().mul_(input.values);
      if (levels.defined()) {
        energies.add_(energy(products, Role::kTaps), spread);
        energies = energies.mul_(shares.squeeze(-1).square()).sum(0).unsqueeze(-1);
      }
      sums = at::view_as_complex(at::view_as_real(products).mul_(shares.unsqueeze(-1)).sum(0))
                 .unsqueeze(2);
    } else {
      const at::Tensor shared = input.values.mul(shares);
      sums = has_depth_
                 ? sum_along_depth(problem_.axes()[0], Role::kTaps, shared, gradient.values.conj())
                       .sum(0)
                       .unsqueeze(2)
                 : correlate_items(shared, gradient.values);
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

  // Splits the channels at `dim` into groups, and takes one chunk of them.
  [[nodiscard]] at::Tensor groups(const at::Tensor& tensor, int64_t dim, int64_t first) const {
    return tensor.unflatten(dim, {problem_.groups, -1}).slice(dim, first, first + chunks_.groups);
  }

  // Of [items, groups, ...].
  [[nodiscard]] at::Tensor part(const at::Tensor& tensor, Chunk chunk) const {
    return tensor.slice(0, chunk.item, chunk.item + chunks_.items)
        .slice(1, chunk.group, chunk.group + chunks_.groups);
  }
  [[nodiscard]] Scaled part(const Scaled& all, Chunk chunk) const {
    return {part(all.values, chunk), part(all.scale, chunk)};
  }

  [[nodiscard]] at::Tensor over_planes(const at::Tensor& tensor) const {
    at::DimVector sizes(tensor.sizes());
    sizes.append(problem_.rank, 1);
    return tensor.view(sizes);
  }

  // The channels of a group are summed, so they share a scale: [items, groups, 1].
  [[nodiscard]] Scaled operand(const at::Tensor& tensor) const {
    const Format wider = job_.unscaled_format();
    const at::Tensor planes = tensor.unflatten(1, {problem_.groups, -1});
    const at::Tensor peaks = peaks_of(planes, dims_from(3, planes)).to(dtype_of(wider));
    const at::Tensor scale = power_of_two_below(peaks, wider.smallest_normal());
    return {planes, scale.size(2) > 1 ? scale.amax(2, /*keepdim=*/true) : scale};
  }

  [[nodiscard]] at::Tensor filter_scales(const at::Tensor& weight) const {
    const at::Tensor scales = operand(weight.transpose(0, 1)).scale;
    return scales.size(0) > 1 ? scales.amax(0, /*keepdim=*/true) : scales;
  }

  [[nodiscard]] Scaled fft(const Scaled& planes, Role role) const {
    return {transform_->fft(planes.values, over_planes(planes.scale), role), planes.scale};
  }

  [[nodiscard]] at::Tensor fft_filters(const at::Tensor& weight, const at::Tensor& scales,
                                       Chunk chunk) const {
    return fft({weight.flatten(1, 2).unsqueeze(0), part(scales, {chunk.group, 0, 0})}, Role::kTaps)
        .values.squeeze(0)
        .unflatten(1, weight.sizes().slice(1, 2));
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

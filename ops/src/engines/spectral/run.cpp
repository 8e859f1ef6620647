// Convolves a problem whole or, where the simulated engine has overlap-save tiles, a chunk of those
// at a time.
#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/spectral/engine.h"
#include "ops/src/error/norms.h"
#include "ops/src/formats.h"

namespace halfwave::spectral {
namespace {

class TiledPass {
 public:
  TiledPass(const Job& job, const Plan& plan, Role result, const Noise& noise)
      : chunks_(plan.chunks),
        levels_(noise.levels),
        tiles_(job, plan.tilings.making(result)),
        tile_chunk_(tile_chunk(job, plan, result)) {}

  [[nodiscard]] at::Tensor output(const ForwardTensors& tensors) const {
    at::Tensor output = tensors.input.new_empty(
        sizes_of(tiles_.whole(), Role::kOutput, tensors.input.sizes().slice(0, 2)));
    for_each_part([&](int64_t item, int64_t group) {
      const at::Tensor input = tiles_.padded(planes(tensors.input, item, group));
      const at::Tensor weight = channels(tensors.weight, group);
      const at::Tensor bias = tensors.bias.defined() ? channels(tensors.bias, group) : at::Tensor();
      for_each_chunk(tiles_.all().count, tile_chunk_, [&](Range range) {
        const at::Tensor windows = tiles_.cut(input, Role::kInput, range);
        const at::Tensor levels = room_for_levels(windows);
        tiles_.paste(
            convolve_whole(job_on(windows), all_of(windows), {windows, weight, bias}, levels),
            Role::kOutput, range, planes(output, item, group));
        keep_levels(levels, item, group, range);
      });
    });
    return output;
  }

  [[nodiscard]] at::Tensor input_gradient(const BackwardTensors& tensors) const {
    // Inputs that no output uses may be in no tile.
    at::Tensor gradient = tensors.input.new_zeros(tensors.input.sizes());
    for_each_part([&](int64_t item, int64_t group) {
      const at::Tensor result = planes(gradient, item, group);
      const at::Tensor padded = tiles_.pads() ? padded_zeros(result) : result;
      for_each_chunk(tiles_.all().count, tile_chunk_, [&](Range range) {
        const at::Tensor windows =
            tiles_.cut(planes(tensors.grad_output, item, group), Role::kOutput, range);
        const FftJob job = job_on(windows);
        // Of the input, only the sizes and the dtype matter.
        const at::Tensor input = padded.new_empty({}).expand(
            sizes_of(job.problem, Role::kInput, windows.sizes().slice(0, 2)));
        const BackwardTensors operands{windows, input, channels(tensors.weight, group)};
        const at::Tensor levels = room_for_levels(windows);
        tiles_.paste(whole_gradients(job, all_of(windows), operands, {true, false, false},
                                     {.input = levels})[0],
                     Role::kInput, range, padded);
        keep_levels(levels, item, group, range);
      });
      if (tiles_.pads()) result.copy_(tiles_.folded(padded));
    });
    return gradient;
  }

  [[nodiscard]] at::Tensor weight_gradient(const BackwardTensors& tensors) const {
    // In fp64, so that chunks add up with no further rounding to speak of.
    const at::Tensor gradient = tensors.weight.new_zeros(tensors.weight.sizes(), at::kDouble);
    for_each_part([&](int64_t item, int64_t group) {
      const at::Tensor input = tiles_.padded(planes(tensors.input, item, group));
      const at::Tensor sum = channels(gradient, group);
      for_each_chunk(tiles_.all().count, tile_chunk_, [&](Range range) {
        const BackwardTensors operands{
            tiles_.cut(planes(tensors.grad_output, item, group), Role::kOutput, range),
            tiles_.cut(input, Role::kInput, range), sum};
        sum.add_(whole_gradients(
            job_on(operands.input), all_of(operands.input), operands, {false, true, false},
            {.taps = levels_.defined() ? channels(levels_, group) : levels_})[1]);
      });
    });
    return gradient.to(tensors.weight.scalar_type());
  }

 private:
  template <class Visit>
  void for_each_part(Visit visit) const {
    for_each_chunk(tiles_.whole().groups, chunks_.groups, [&](Range groups) {
      for_each_chunk(tiles_.whole().batch, chunks_.items,
                     [&](Range items) { visit(items.first, groups.first); });
    });
  }

  [[nodiscard]] at::Tensor channels(const at::Tensor& tensor, int64_t first, int dim = 0) const {
    return tensor.slice(dim, first, first + chunks_.groups);
  }

  [[nodiscard]] at::Tensor planes(const at::Tensor& tensor, int64_t item, int64_t group) const {
    return channels(tensor.slice(0, item, item + chunks_.items), group, 1);
  }

  [[nodiscard]] FftJob job_on(const at::Tensor& windows) const {
    FftJob job = tiles_.job();
    job.problem.batch = windows.size(0);
    job.problem.groups = windows.size(1);
    return job;
  }

  [[nodiscard]] at::Tensor room_for_levels(const at::Tensor& windows) const {
    return empty_levels(tiles_.job(), {windows.size(0), windows.size(1), 1}, windows);
  }

  void keep_levels(const at::Tensor& levels, int64_t item, int64_t group, Range range) const {
    if (!levels.defined()) return;
    planes(levels_, item, group)
        .narrow(2, range.first, range.count)
        .copy_(levels.squeeze(2).unflatten(0, {range.count, -1}).movedim(0, 2));
  }

  static Chunks all_of(const at::Tensor& windows) {
    return {windows.size(0), windows.size(1), 1, 1};
  }

  [[nodiscard]] at::Tensor padded_zeros(const at::Tensor& like) const {
    at::DimVector sizes(like.sizes());
    for (int i = 0; i < tiles_.whole().rank; ++i) sizes[2 + i] = tiles_.length(i, Role::kInput);
    return like.new_zeros(sizes, dtype_of(tiles_.job().unscaled_format()));
  }

  const Chunks& chunks_;
  const at::Tensor& levels_;
  Tiles tiles_;
  int64_t tile_chunk_;
};

}  // namespace

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& noises) {
  const Tiling& tiling = plan.tilings.making(Role::kOutput);
  noises.output = empty_noise(job, tiling, Role::kOutput, tensors.input);
  if (!plan.tilings.uncut())
    return TiledPass(job, plan, Role::kOutput, noises.output).output(tensors);
  return convolve_whole(Tiles(job, tiling).job(), plan.chunks, tensors, noises.output.levels);
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises) {
  GradientList gradients;
  for (const Role made : {Role::kInput, Role::kTaps})
    noises[made] = empty_noise(job, plan.tilings.making(made), made, tensors.weight);
  if (job.checked()) noises.taps.levels.zero_();
  if (!plan.tilings.uncut()) {
    if (mask[0])
      gradients[0] = TiledPass(job, plan, Role::kInput, noises.input).input_gradient(tensors);
    if (mask[1])
      gradients[1] = TiledPass(job, plan, Role::kTaps, noises.taps).weight_gradient(tensors);
  } else if (mask[0] || mask[1]) {
    const Tiles whole(job, plan.tilings.making(Role::kInput));
    gradients = whole_gradients(whole.job(), plan.chunks, tensors, mask,
                                {.input = noises.input.levels, .taps = noises.taps.levels});
  }
  gradients[2] = start_gradients(tensors, {false, false, mask[2]})[2];
  return gradients;
}

ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question) {
  return fft_error(job, plan.tilings, question);
}

}  // namespace halfwave::spectral

// The simulated engine on overlap-save tiles, a chunk at a time.
#include <algorithm>

#include "kernels/core/chunks.h"
#include "ops/src/engines/common/tiles.h"
#include "ops/src/formats.h"

namespace halfwave {
namespace {

class TiledPass {
 public:
  TiledPass(const Job& job, Role result)
      : plan_(job.plan),
        tiles_(job, result),
        tile_chunk_(tile_chunk(job.problem, job.plan, result)) {}

  [[nodiscard]] at::Tensor output(const ForwardTensors& tensors) const {
    at::Tensor output = tensors.input.new_empty(
        sizes_of(tiles_.whole(), Role::kOutput, tensors.input.sizes().slice(0, 2)));
    for_each_chunk([&](int64_t item, int64_t group) {
      const at::Tensor input = tiles_.padded(planes(tensors.input, item, group));
      const at::Tensor weight = channels(tensors.weight, group);
      const at::Tensor bias = tensors.bias.defined() ? channels(tensors.bias, group) : at::Tensor();
      for_each_range([&](TileRange range) {
        const at::Tensor windows = tiles_.cut(input, Role::kInput, range);
        tiles_.paste(spectral_forward(job_on(windows), {windows, weight, bias}), Role::kOutput,
                     range, planes(output, item, group));
      });
    });
    return output;
  }

  [[nodiscard]] at::Tensor input_gradient(const BackwardTensors& tensors) const {
    // Inputs that no output uses may be in no tile.
    at::Tensor gradient = tensors.input.new_zeros(tensors.input.sizes());
    for_each_chunk([&](int64_t item, int64_t group) {
      const at::Tensor result = planes(gradient, item, group);
      const at::Tensor padded = tiles_.pads() ? padded_zeros(result) : result;
      for_each_range([&](TileRange range) {
        const at::Tensor windows =
            tiles_.cut(planes(tensors.grad_output, item, group), Role::kOutput, range);
        const Job job = job_on(windows);
        // Of the input, only the sizes and the dtype matter.
        const at::Tensor input = padded.new_empty({}).expand(
            sizes_of(job.problem, Role::kInput, windows.sizes().slice(0, 2)));
        const BackwardTensors operands{windows, input, channels(tensors.weight, group)};
        tiles_.paste(spectral_backward(job, operands, {true, false, false})[0], Role::kInput, range,
                     padded);
      });
      if (tiles_.pads()) result.copy_(tiles_.folded(padded));
    });
    return gradient;
  }

  [[nodiscard]] at::Tensor weight_gradient(const BackwardTensors& tensors) const {
    // In fp64, so that chunks add up with no further rounding to speak of.
    const at::Tensor gradient = tensors.weight.new_zeros(tensors.weight.sizes(), at::kDouble);
    for_each_chunk([&](int64_t item, int64_t group) {
      const at::Tensor input = tiles_.padded(planes(tensors.input, item, group));
      const at::Tensor sum = channels(gradient, group);
      for_each_range([&](TileRange range) {
        const BackwardTensors operands{
            tiles_.cut(planes(tensors.grad_output, item, group), Role::kOutput, range),
            tiles_.cut(input, Role::kInput, range), sum};
        sum.add_(spectral_backward(job_on(operands.input), operands, {false, true, false})[1]);
      });
    });
    return gradient.to(tensors.weight.scalar_type());
  }

 private:
  template <class Visit>
  void for_each_chunk(Visit visit) const {
    for (int64_t group = 0; group < tiles_.whole().groups; group += plan_.group_chunk) {
      for (int64_t item = 0; item < tiles_.whole().batch; item += plan_.batch_chunk) {
        visit(item, group);
      }
    }
  }

  template <class Visit>
  void for_each_range(Visit visit) const {
    const int64_t count = tiles_.all().count;
    for (int64_t first = 0; first < count; first += tile_chunk_) {
      visit(TileRange{first, std::min(tile_chunk_, count - first)});
    }
  }

  [[nodiscard]] at::Tensor channels(const at::Tensor& tensor, int64_t first, int dim = 0) const {
    return tensor.slice(dim, first, first + plan_.group_chunk);
  }

  [[nodiscard]] at::Tensor planes(const at::Tensor& tensor, int64_t item, int64_t group) const {
    return channels(tensor.slice(0, item, item + plan_.batch_chunk), group, 1);
  }

  // Takes all the windows at once.
  [[nodiscard]] Job job_on(const at::Tensor& windows) const {
    Job job = tiles_.job();
    job.plan.batch_chunk = job.problem.batch = windows.size(0);
    job.plan.group_chunk = job.problem.groups = windows.size(1);
    return job;
  }

  [[nodiscard]] at::Tensor padded_zeros(const at::Tensor& like) const {
    at::DimVector sizes(like.sizes());
    for (int i = 0; i < tiles_.whole().rank; ++i) sizes[2 + i] = tiles_.length(i, Role::kInput);
    return like.new_zeros(sizes, dtype_of(unscaled_format(tiles_.whole(), plan_)));
  }

  const Plan& plan_;
  Tiles tiles_;
  int64_t tile_chunk_;
};

}  // namespace

at::Tensor tiled_forward(const Job& job, const ForwardTensors& tensors) {
  if (is_uncut(job.plan)) return spectral_forward(Tiles(job, Role::kOutput).job(), tensors);
  return TiledPass(job, Role::kOutput).output(tensors);
}

GradientList tiled_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask) {
  const Tiles tiles(job, Role::kInput);
  if (is_uncut(job.plan)) return spectral_backward(tiles.job(), tensors, mask);
  // The bias's gradient is a plain sum, which takes no notice of tiles.
  GradientList gradients = spectral_backward(tiles.job(), tensors, {false, false, mask[2]});
  if (mask[0]) gradients[0] = TiledPass(job, Role::kInput).input_gradient(tensors);
  if (mask[1]) gradients[1] = TiledPass(job, Role::kTaps).weight_gradient(tensors);
  return gradients;
}

}  // namespace halfwave

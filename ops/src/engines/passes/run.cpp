// Hands tensors to the passes.
#include <ATen/ops/where.h>

#include "ops/src/engines/common/levels.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/common/tiles.h"
#include "ops/src/engines/passes/engine.h"
#include "ops/src/error/norms.h"
#include "ops/src/gpu.h"

namespace halfwave::passes {
namespace {

// Offsets within a plane have 32 bits.
bool is_addressable(const at::Tensor& tensor) {
  int64_t span = 0;
  for (int64_t dim = 2; dim < tensor.dim(); ++dim)
    span += (tensor.size(dim) - 1) * tensor.stride(dim);
  return span < std::numeric_limits<int>::max();
}

// The kernels take any strides, but a block has one channel, and is quick only along rows.
at::Tensor readable(const at::Tensor& tensor) {
  return tensor.stride(-1) <= 1 && is_addressable(tensor) ? tensor : in_layout(tensor, false);
}

Job contiguous(Job job) {
  job.problem.channels_last = false;
  return job;
}

// It holds the workspace.
class GpuRunner : public Runner {
 public:
  GpuRunner(const Job& job, const Plan& plan, Role made, const at::Tensor& like, bool joint = false)
      : Runner{gpu::launcher(like.device())},
        memory_(like.new_empty(allocation(job, plan, made, joint), at::kByte)) {
    workspace = static_cast<std::byte*>(memory_.data_ptr());
    library = [format = job.sums(), sizes = fft_sizes_of(job.problem, fft_sizes(plan, made)),
               device = like.device()](void* periods, void* spectra, int64_t count, bool inverse) {
      gpu::real_fft(
          {inverse ? spectra : periods, inverse ? periods : spectra, format, sizes, count, inverse},
          device);
    };
  }

 private:
  at::Tensor memory_;
};

Tensors views_of(const PerResult<at::Tensor>& tensors, const at::Tensor& bias = {}) {
  return {{view_of(tensors.output), view_of(tensors.input), view_of(tensors.taps)}, view_of(bias)};
}

Tensors with_levels(const Job& job, const Plan& plan, Role made,
                    const PerResult<at::Tensor>& tensors, Noises& noises,
                    const at::Tensor& bias = {}) {
  const Tiling& tiling = plan.tilings.making(made);
  Noise& noise = noises[made] = empty_noise(job, tiling, made, tensors.taps);
  noise.model.margins =
      margins_of(job, made, real(point_count(tiling.fft_sizes)), job.engine != Engine::kVendor);
  Tensors views = views_of(tensors, bias);
  views.levels = records_of<void>(noise.levels);
  return views;
}

}  // namespace

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& noises) {
  const at::Tensor output = empty_output(contiguous(job).problem, tensors.input);
  const PerResult<at::Tensor> all{output, readable(tensors.input), readable(tensors.weight)};
  convolve(job, plan, Role::kOutput,
           with_levels(job, plan, Role::kOutput, all, noises, tensors.bias),
           GpuRunner(job, plan, Role::kOutput, output));
  return job.problem.channels_last ? in_layout(output, true) : output;
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& noises) {
  GradientList gradients = start_gradients(tensors, mask);
  if (!mask[0] && !mask[1]) return gradients;
  const at::Tensor grad_output = readable(tensors.grad_output);
  const at::Tensor input = mask[1] ? readable(tensors.input) : at::Tensor();
  const at::Tensor weight = mask[0] ? readable(tensors.weight) : at::Tensor();
  const Tiling& tiling = plan.tilings.making(Role::kInput);
  if (mask[0]) gradients[0] = empty_input_gradient(contiguous(job), tiling, grad_output);
  const auto of = [&](Role made) {
    return with_levels(job, plan, made,
                       made == Role::kTaps
                           ? PerResult<at::Tensor>{grad_output, input, gradients[1]}
                           : PerResult<at::Tensor>{grad_output, gradients[0], weight},
                       noises);
  };
  if (mask[0] && mask[1] && plan.joint) {
    make_gradients(job, plan, of(Role::kTaps), of(Role::kInput),
                   GpuRunner(job, plan, Role::kTaps, input, /*joint=*/true));
  } else {
    for (const Role made : {Role::kInput, Role::kTaps}) {
      if (mask[made == Role::kTaps])
        convolve(job, plan, made, of(made), GpuRunner(job, plan, made, grad_output));
    }
  }
  if (mask[0]) {
    gradients[0] = in_layout(finished_input_gradient(job, tiling, gradients[0], grad_output),
                             job.problem.channels_last);
  }
  return gradients;
}

void stand_in(const Job& job, const Plan& plan, Role made, const PerResult<at::Tensor>& tensors,
              const at::Tensor& bias, const at::Tensor& wanted) {
  const Problem& problem = job.problem;
  const Tiling& tiling = plan.tilings.making(made);
  const at::Tensor& result = tensors[made];
  PerResult<at::Tensor> own = tensors;
  for (const Role role : kResults) {
    if (role != made && !is_addressable(own[role])) own[role] = own[role].contiguous();
  }
  const auto run = [&](const at::Tensor& addends) {
    Tensors views = views_of(own, addends);
    views.wanted = wanted.const_data_ptr<bool>();
    convolve(job, plan, made, views, GpuRunner(job, plan, made, result));
  };
  // With a stride, interleaved tiles may leave inputs out.
  const bool covers = std::ranges::none_of(
      tiling.axes, [](const AxisTiles& axis) { return axis.input.phases < axis.input.pitch; });
  const bool forward = made == Role::kOutput;
  if (is_addressable(result) && (forward || (covers && !folds_gradient(problem, tiling))))
    return run(bias);

  own[made] = forward ? empty_output(contiguous(job).problem, result)
                      : empty_input_gradient(contiguous(job), tiling, result);
  run({});
  const at::Tensor wide = forward ? own[made] : Tiles(job, tiling).folded(own[made]);
  if (bias.defined()) wide.movedim(1, -1).add_(bias);
  const auto grouped = [&](const at::Tensor& planes) {
    return planes.unflatten(1, {problem.groups, -1});
  };
  at::DimVector sizes{problem.batch, problem.groups};
  sizes.append(1 + problem.rank, 1);
  grouped(result).copy_(
      at::where(wanted.slice(0, 1 + problem.groups).view(sizes), grouped(wide), grouped(result)));
}

ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question) {
  return fft_error(job, plan.tilings, question);
}

}  // namespace halfwave::passes

// Each part of the filter meets a window of the input, and the parts' results are added up.
#include <algorithm>
#include <cmath>

#include "ops/src/engines/common/placement.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/parts.h"
#include "ops/src/engines/wide.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"

namespace halfwave::parts {
namespace {

using Starts = std::array<int64_t, kMaxRank>;

// Views of what a window that starts there shares with the whole.
std::pair<at::Tensor, at::Tensor> overlap(at::Tensor window, at::Tensor whole,
                                          const Starts& starts) {
  for (int64_t dim = 2; dim < whole.dim(); ++dim) {
    const int64_t start = starts[dim - 2];
    const int64_t first = std::max<int64_t>(start, 0);
    const int64_t last = std::max(start + window.size(dim), first);
    whole = whole.slice(dim, first, last);
    window = window.slice(dim, first - start, first - start + whole.size(dim));
  }
  return {window, whole};
}

// Adds the result of one filter and one plane to `tensors[made]`. The input has the padding that
// repeats its samples.
void add_parts(const Job& job, const Plan& plan, Role made, const PerResult<at::Tensor>& tensors) {
  const Problem& part = plan.each->job.problem;
  for (int64_t index = 0; index < count(job, plan); ++index) {
    PerResult<Starts> starts;
    for (int64_t rest = index, i = 0; i < part.rank; ++i) {
      const Axis& axis = job.problem.axes()[i];
      const int64_t along = divide_up(axis.taps, part.axes()[i].taps);
      starts.taps[i] = rest % along * part.axes()[i].taps;
      starts.input[i] = starts.taps[i] * axis.dilation - (axis.repeats_samples() ? 0 : axis.before);
      rest /= along;
    }
    PerResult<at::Tensor> windows = tensors;
    bool meets = true;
    for (const Role role : {Role::kInput, Role::kTaps}) {
      windows[role] =
          tensors[role].new_zeros(sizes_of(part, role, tensors[role].sizes().slice(0, 2)));
      const auto [window, whole] = overlap(windows[role], tensors[role], starts[role]);
      if (role != made) window.copy_(whole);
      meets = meets && window.numel() > 0;
    }
    if (!meets) continue;
    const auto [own, sum] =
        overlap(run_one(*plan.each, made, windows), tensors[made], starts[made]);
    sum.add_(own);
  }
}

at::Tensor in_parts(const Job& job, const Plan& plan, Role made, PerResult<at::Tensor> tensors) {
  const Problem& problem = job.problem;
  const auto for_padded_axes = [&](auto change) {
    for (int i = 0; i < problem.rank; ++i) {
      if (problem.axes()[i].repeats_samples())
        tensors.input = change(tensors.input, 2 + i, problem.axes()[i]);
    }
  };
  for_padded_axes(pad);
  tensors[made] = tensors[made].new_zeros(tensors[made].sizes());
  const auto plane = [&](Role role, int64_t first, int64_t second) {
    return tensors[role].narrow(0, first, 1).narrow(1, second, 1);
  };
  for (int64_t item = 0; item < tensors.input.size(0); ++item) {
    for (int64_t out = 0; out < problem.group_outputs; ++out) {
      for (int64_t in = 0; in < problem.group_inputs; ++in) {
        add_parts(job, plan, made,
                  {plane(Role::kOutput, item, out), plane(Role::kInput, item, in),
                   plane(Role::kTaps, out, in)});
      }
    }
  }
  if (made == Role::kInput) for_padded_axes(fold);
  return tensors[made];
}

// Visits what is made at once: one group of one item, or for the weight's gradient of all.
template <class Visit>
void for_each_group(const Problem& problem, Role made, const PerResult<at::Tensor>& tensors,
                    Visit visit) {
  for_each_chunk(problem.batch, made == Role::kTaps ? problem.batch : 1, [&](Range items) {
    for (int64_t group = 0; group < problem.groups; ++group) {
      PerResult<at::Tensor> own;
      for (const Role role : kResults)
        own[role] = group_of(problem, role, tensors[role], items, group);
      visit(own, group);
    }
  });
}

void make(const Job& job, const Plan& plan, Role made, const PerResult<at::Tensor>& tensors,
          const at::Tensor& bias = {}) {
  for_each_group(job.problem, made, tensors, [&](const PerResult<at::Tensor>& own, int64_t group) {
    const at::Tensor result = wide_result(
        job, made, own, [&](const auto& wide) { return in_parts(job, plan, made, wide); });
    if (bias.defined())
      result.movedim(1, -1).add_(bias.narrow(0, group * result.size(1), result.size(1)));
    own[made].copy_(result);
  });
}

}  // namespace

at::Tensor forward(const Job& job, const Plan& plan, const ForwardTensors& tensors,
                   Noises& /*noises*/) {
  at::Tensor output = empty_output(job.problem, tensors.input);
  make(job, plan, Role::kOutput, {output, tensors.input, tensors.weight}, tensors.bias);
  return output;
}

GradientList backward(const Job& job, const Plan& plan, const BackwardTensors& tensors,
                      GradientMask mask, Noises& /*noises*/) {
  const auto& [grad_output, input, weight, addend] = tensors;
  GradientList gradients = start_gradients(tensors, mask);
  if (mask[0]) {
    gradients[0] = grad_output.new_empty(input.sizes());
    make(job, plan, Role::kInput, {grad_output, gradients[0], weight}, addend);
  }
  if (mask[1]) make(job, plan, Role::kTaps, {grad_output, input, gradients[1]});
  return gradients;
}

// docs/internals/numerics.md derives it.
ErrorNorms error(const Job& job, const Plan& plan, const ErrorQuestion& question) {
  const Problem& problem = job.problem;
  const auto& [input, weight, bias] = question.tensors;
  const auto norms = [&](Role made, const at::Tensor& output) {
    PerResult<at::Tensor> tensors{output, input, weight};
    tensors[made] = input.new_empty(tensors[made].sizes().slice(0, 2), at::kDouble);
    for_each_group(problem, made, tensors, [&](const PerResult<at::Tensor>& own, int64_t) {
      const at::Tensor& signal = made == Role::kOutput ? own.input : own.output;
      const at::Tensor& filter = made == Role::kTaps ? own.input : own.taps;
      const double terms = real(count(job, plan) * problem.batch * signal.size(1));
      const double gain = std::pow(ifft_gain(problem, Role::kInput), 2);
      const double samples = real(problem.plane_size(made));
      const double relative =
          question.kind == ErrorKind::kBound
              ? (0x1p-38 + 0x1p-45 * terms) * gain * std::sqrt(filter.numel()) +
                    kWideNoise * std::sqrt(samples)
              : 8 * kFp64.unit_roundoff() * std::sqrt(samples / real(signal.numel()));
      own[made].copy_(l2_norms(signal.flatten()).mul(l2_norms(filter.flatten())).mul(relative));
    });
    return tensors[made];
  };
  const at::Tensor& grad_output = question.grad_output;
  const at::Tensor output =
      norms(Role::kOutput, input.new_empty({problem.batch, weight.size(0), 0}));
  if (!grad_output.defined()) return {output, {}, {}};
  return {output, norms(Role::kInput, grad_output), norms(Role::kTaps, grad_output)};
}

}  // namespace halfwave::parts

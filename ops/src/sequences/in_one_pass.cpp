#include "ops/src/sequences/long_conv.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "ops/src/conv/selection.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/line/engine.h"
#include "ops/src/engines/repair.h"
#include "ops/src/gpu.h"
#include "ops/src/sequences/partitioned.h"

namespace halfwave::sequences {
namespace {

// The convolution of `call.lines(call.input)`, if the line kernels would run it.
std::optional<Selection> planned_on_lines(const Call& call) {
  if (call.cu_seqlens.defined() || !gpu::serves(call.input.device())) return {};
  const at::IntArrayRef sizes = call.input.sizes();
  const int64_t items = call.has_filters_for_items() ? 1 : sizes[0];
  const int64_t filters = sizes[0] / items * sizes[1];
  const int64_t taps = call.used_taps().count;
  const auto shaped = [&](at::IntArrayRef like) { return call.input.as_strided(like, {0, 0, 0}); };
  constexpr std::array<int64_t, 1> kOne{1};
  const std::array<int64_t, 2> padding{taps - 1 - call.taps_ahead(), call.taps_ahead()};
  // Off this path, 16-bit tensors are copied to fp32 and meet these same kernels.
  const bool by_fft = call.algorithm == "auto" && call.input.element_size() == 2;
  const Settings settings{kOne,
                          padding,
                          kOne,
                          filters,
                          call.mode == Mode::kCircular ? "circular" : "zeros",
                          spell_auto(call.precision, kAutoForSequences),
                          by_fft ? "fft" : call.algorithm};
  const at::Tensor input = shaped({items, filters, sizes[2]});
  const at::Tensor weight = shaped({filters, 1, taps});
  // One plan makes every result here, and the bound takes each from its own.
  Selection selection(settings, input, weight, at::MemoryFormat::Contiguous);
  for (const Role made : kResults) {
    if (made != Role::kTaps && is_partitioned(call)) continue;
    const Plan& plan = selection.plan(made);
    if (!std::holds_alternative<line::Plan>(plan.family) || !plan.job.runs_kernels()) return {};
  }
  return selection;
}

class OnePass {
 public:
  OnePass(const Call& call, const Plan& plan)
      : call_(call), job_(plan.job), plan_(std::get<line::Plan>(plan.family)) {}

  void forward(const at::Tensor& output) const {
    run({.source = {call_.input, call_.pregate}, .result = {output, call_.postgate}});
  }

  void backward(const at::Tensor& grad_output, const PerOperand<at::Tensor>& gradients) const {
    line::GatedLines result;
    if (gradients[kInput].defined()) {
      result = {gradients[kInput], call_.pregate};
      if (gradients[kPregate].defined()) {
        result.second_output = gradients[kPregate];
        result.second_gate = call_.input;
      }
    } else if (gradients[kPregate].defined()) {
      result = {gradients[kPregate], call_.input};
    }

    const at::Tensor& grad_kernel = gradients[kKernel];
    const at::Tensor& grad_skip = gradients[kSkip];
    const bool in_place = grad_kernel.defined() && !grad_skip.defined() && takes_kernel_whole();
    at::Tensor grad_taps;
    if (in_place) {
      grad_taps = grad_kernel.view(taps_.sizes());
    } else if (grad_kernel.defined() || grad_skip.defined()) {
      grad_taps = at::empty(taps_.sizes(), taps_.options().dtype(at::kFloat));
    }
    // A result that is checked needs a pass of its own, which reports its levels.
    const line::GatedLines input{call_.input, call_.pregate};
    line::GatedLines output{gradients[kPostgate], grad_output};
    if (job_.checked() && output.values.defined())
      run({.source = input, .result = std::exchange(output, {})});
    run({.backward = true,
         .source = {grad_output, call_.postgate},
         .result = result,
         .input = input,
         .grad_taps = grad_taps,
         .output = output});

    if (grad_kernel.defined() && !in_place) grad_kernel.copy_(call_.kernel_gradient(grad_taps[0]));
    // skip is a part of one tap.
    if (grad_skip.defined())
      grad_skip.copy_(grad_taps.select(2, call_.taps_ahead()).view({-1, grad_skip.size(0)}).sum(0));
  }

 private:
  [[nodiscard]] bool takes_kernel_whole() const {
    return call_.kernel.size(-1) == call_.used_taps().count;
  }

  // Fills in the taps. Items with kernels of their own become the channels of one item. No view of
  // a transposed tensor does that, so there they go one by one.
  void run(line::Call whole) const {
    whole.taps = taps_;
    whole.reversed_taps = false;
    bool transposed = false;
    whole.change_lines([&](const at::Tensor& sequence) {
      transposed |= sequence.size(2) > 1 && sequence.stride(2) > 1;
      return sequence;
    });
    if (!call_.has_filters_for_items() || !transposed) {
      whole.change_lines([&](const at::Tensor& sequence) { return call_.lines(sequence); });
      return run_and_repair(whole);
    }
    const int64_t channels = call_.input.size(1);
    for (int64_t item = 0; item < call_.input.size(0); ++item) {
      line::Call one = whole;
      one.change_lines([&](const at::Tensor& sequence) { return sequence.narrow(0, item, 1); });
      for (at::Tensor* taps : {&one.taps, &one.grad_taps}) {
        if (taps->defined()) *taps = taps->narrow(1, item * channels, channels);
      }
      run_and_repair(one);
    }
  }

  void run_and_repair(const line::Call& call) const {
    const Noises noises = line::run(job_, plan_, call);
    Job job = job_;
    job.problem.batch = call.source.values.size(0);
    job.problem.groups = call.source.values.size(1);
    for (const Role made : kResults) {
      if (!noises[made].levels.defined()) continue;
      const line::GatedLines& output = call.backward ? call.source : call.result;
      const line::GatedLines& input = made == Role::kOutput  ? call.source
                                      : made == Role::kInput ? call.result
                                                             : call.input;
      // A convolution's last tap meets the latest sample, and here the first one does.
      const at::Tensor taps = (made == Role::kTaps ? call.grad_taps : call.taps).transpose(0, 1);
      const line::GatedLines none;
      const line::GatedLines& result = made == Role::kTaps ? none : call.result;
      repair(job, made, noises[made],
             direct_sum(job.problem, made,
                        {.values = {view_of(output.values), view_of(input.values),
                                    view_of(taps).reversed()},
                         .gates = {view_of(output.gate), view_of(input.gate)},
                         .second_result = view_of(result.second_output),
                         .second_gate = view_of(result.second_gate)}));
    }
  }

  const Call& call_;
  const Job& job_;
  const line::Plan& plan_;
  at::Tensor taps_ =
      (call_.skip.defined() || !takes_kernel_whole() ? call_.taps() : call_.kernel.flatten(0, -2))
          .unsqueeze(0);
};

template <class Run>
bool ran_on_lines(const Call& call, Run run) {
  const std::optional<Selection> selection = planned_on_lines(call);
  if (!selection) return false;
  try {
    run(OnePass(call, selection->plan(is_partitioned(call) ? Role::kTaps : Role::kOutput)));
    return true;
  } catch (const KernelError& error) {
    selection->fall_back(error);
    return false;
  }
}

}  // namespace

bool runs_in_one_pass(const Call& call) { return planned_on_lines(call).has_value(); }

bool forward_in_one_pass(const Call& call, const at::Tensor& output) {
  return ran_on_lines(call, [&](const OnePass& pass) { pass.forward(output); });
}

bool backward_in_one_pass(const Call& call, const at::Tensor& grad_output,
                          const PerOperand<at::Tensor>& gradients) {
  return ran_on_lines(call, [&](const OnePass& pass) { pass.backward(grad_output, gradients); });
}

}  // namespace halfwave::sequences

// long_conv where no sample may change a bit of an earlier output, or of another sequence's.
#include "ops/src/sequences/partitioned.h"

#include <ATen/ops/cat.h>

#include "ops/src/conv/selection.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/fallback.h"
#include "ops/src/formats.h"
#include "ops/src/sequences/filtering.h"

namespace halfwave::sequences {
namespace {

class Partitioned {
 public:
  explicit Partitioned(const Call& call) : call_(call) {}

  // Backward, it makes the gradient of the gated input from that of the result.
  void filter(const causal::GatedTensors& source, const causal::GatedTensors& result,
              const causal::GatedTensors& second_result, bool backward) const {
    const causal::Call all{
        .source = source,
        .result = result,
        .second_result = second_result,
        .backward = backward,
        .skip = call_.skip,
        .offsets = offsets(backward),
        .padding = backward ? causal::Padding::kSkipped : causal::Padding::kMultiplied};
    if (call_.mode != Mode::kSame && !call_.shares_filters()) return filter_with(call_, all, 0);

    // Copies of filters, and the results of two sides, take up to half the workspace.
    const at::IntArrayRef sizes = call_.input.sizes();
    const at::Tensor& kernel = call_.kernel;
    const int64_t taps = kernel.numel() / kernel.size(-2);
    const int64_t bytes = call_.mode != Mode::kSame
                              ? taps * kernel.element_size()
                              : 2 * (taps + sizes[0] * sizes[2]) *
                                    static_cast<int64_t>(c10::elementSize(call_.working_dtype()));
    const int64_t room = job_of(call_, 1).request.workspace_limit / 2;
    for_each_chunk(sizes[1], std::max<int64_t>(room / bytes, 1), [&](Range channels) {
      causal::Call some = all;
      for (causal::GatedTensors* gated : {&some.source, &some.result, &some.second_result}) {
        for (at::Tensor* lines : {&gated->values, &gated->gate}) {
          if (lines->defined()) *lines = lines->narrow(1, channels.first, channels.count);
        }
      }
      if (some.skip.defined()) some.skip = some.skip.narrow(0, channels.first, channels.count);
      filter_with(call_.with_own_filters(channels), some, std::min(channels.count * bytes, room));
    });
  }

  // [filters, taps], of the call's lines.
  [[nodiscard]] at::Tensor taps_gradient(const at::Tensor& grad_output) const {
    const auto lines = [&](const at::Tensor& each) {
      return each.defined() ? call_.lines(each) : each;
    };
    const auto of_side = [&](const at::Tensor& taps, bool backward) {
      const causal::Call sum{.source = {lines(call_.input), lines(call_.pregate)},
                             .result = {lines(grad_output), lines(call_.postgate)},
                             .taps = taps.flatten(0, 1).unsqueeze(0),
                             .backward = backward,
                             .offsets = offsets(backward)};
      at::Tensor gradient;
      with_plan(call_, sum, [&](const Job& job, const causal::Plan& plan) {
        gradient = causal::taps_gradient(job, plan, sum);
      });
      return gradient;
    };
    const auto [behind, ahead] = sides_of(call_);
    const at::Tensor gradient = of_side(behind, false);
    return ahead.defined() ? at::cat({of_side(ahead, true).slice(1, 1).flip(1), gradient}, 1)
                           : gradient;
  }

 private:
  [[nodiscard]] at::Tensor offsets(bool backward) const {
    const at::Tensor& given = call_.cu_seqlens;
    if (!given.defined()) return {};
    return with_fallback(call_, [&](bool kernels_failed) {
      const bool on_cpu = kernels_failed || !gpu::serves(given.device());
      return causal::safe_offsets(on_cpu ? given.cpu() : given, call_.input.size(2), backward);
    });
  }

  // With the kernel of `filters`, and so many bytes of the workspace already taken.
  void filter_with(const Call& filters, causal::Call sum, int64_t taken) const {
    const auto run = [&] {
      with_plan(call_, sum, [&](Job job, const causal::Plan& plan) {
        job.request.workspace_limit -= taken;
        causal::run(job, plan, sum);
      });
    };
    const auto [behind, ahead] = sides_of(filters);
    sum.taps = behind;
    if (!ahead.defined()) return run();

    const std::array results{sum.result, std::exchange(sum.second_result, {})};
    const auto sums = [&] {
      sum.result = {behind.new_empty(sum.source.values.sizes(), call_.working_dtype())};
      run();
      return sum.result.values;
    };
    const at::Tensor total = sums();
    sum.taps = ahead;
    sum.backward = !sum.backward;
    sum.offsets = offsets(sum.backward);
    sum.skip.reset();
    total.add_(sums());
    for (const auto& [values, gate] : results) {
      if (values.defined()) write_gated(values, total, gate);
    }
  }

  const Call& call_;
};

}  // namespace

bool is_partitioned(const Call& call) {
  return call.cu_seqlens.defined() || call.mode == Mode::kStrict ||
         (call.mode == Mode::kCausal && call.precision == "auto" && call.algorithm != "direct");
}

std::array<at::Tensor, 2> sides_of(const Call& call) {
  const Range used = call.used_taps();
  at::Tensor taps = call.kernel.dim() == 2 ? call.kernel.unsqueeze(0) : call.kernel;
  if (used.count < taps.size(2)) taps = taps.narrow(2, used.first, used.count);
  if (call.mode != Mode::kSame) return {taps, {}};
  const int64_t middle = call.taps_ahead();
  const at::Tensor behind = taps.slice(2, middle).clone();
  const at::Tensor ahead = taps.slice(2, 0, middle + 1).flip(2);
  // Each side has half the middle tap, since a zero would make a NaN of an infinite sample.
  ahead.select(2, 0).sub_(behind.select(2, 0).div_(2).nan_to_num(0, 0, 0));
  return {behind, ahead};
}

Job job_of(const Call& call, int64_t taps, bool kernels_failed) {
  const at::IntArrayRef sizes = call.input.sizes();
  Job job{.problem = {.batch = sizes[0],
                      .groups = sizes[1],
                      .all_axes = {Axis{.size = sizes[2], .taps = taps, .before = taps - 1}},
                      .dtype = format_of(call.input)},
          .request = request_for(spell_auto(call.precision, kAutoForSequences), call.algorithm,
                                 call.input),
          .device = describe(call.input.device())};
  job.request.kernels_failed = kernels_failed;
  job.engine = job.request.engine.value_or(Engine::kStaged);
  // The two sides may cancel, which neither's check would see.
  if (call.mode == Mode::kSame && !job.request.precision && is_16_bit(job.problem.dtype) &&
      taps <= causal::kLongestRepaired)
    job.engine = Engine::kToeplitz;
  return job;
}

causal::SumKind kind_of(const Call& call, const at::Tensor& source_gate) {
  return causal::Call{
      .source = {call.input, source_gate}, .result = {call.input}, .taps = call.kernel}
      .kind();
}

causal::Plan plan_of(const Job& job, causal::SumKind kind) {
  const auto [plan, reason] = causal::plan(job, kind);
  TORCH_CHECK(plan, "this call cannot be served: ", reason);
  return *plan;
}

void partitioned_forward(const Call& call, const at::Tensor& output) {
  // The kernel's gradient takes the whole line, which a named engine may refuse.
  if (call.algorithm != "auto" && call.algorithm != "fft") {
    const Call own = call.with_own_filters();
    const at::Tensor taps = own.taps();
    Filtering(own, own.lines(taps.new_empty({}).expand(output.sizes())), taps).check_engine();
  }
  Partitioned(call).filter({call.input, call.pregate}, {output, call.postgate}, {},
                           /*backward=*/false);
}

void partitioned_backward(const Call& call, const at::Tensor& grad_output,
                          PerOperand<at::Tensor>& gradients) {
  const Partitioned partitioned(call);
  causal::GatedTensors result{std::exchange(gradients[kInput], {}), call.pregate};
  causal::GatedTensors second_result;
  if (gradients[kPregate].defined()) {
    causal::GatedTensors& own = result.values.defined() ? second_result : result;
    own.values = std::exchange(gradients[kPregate], {});
    own.gate = call.input;
  }
  if (result.values.defined())
    partitioned.filter({grad_output, call.postgate}, result, second_result, /*backward=*/true);
  if (gradients[kPostgate].defined())
    partitioned.filter({call.input, call.pregate},
                       {std::exchange(gradients[kPostgate], {}), grad_output}, {},
                       /*backward=*/false);
  if (call.cu_seqlens.defined() && gradients[kKernel].defined())
    std::exchange(gradients[kKernel], {})
        .copy_(call.kernel_gradient(partitioned.taps_gradient(grad_output)));
}

}  // namespace halfwave::sequences

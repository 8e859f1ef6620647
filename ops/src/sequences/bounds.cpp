// The error bounds of long_conv and of streams. docs/internals/numerics.md derives them from
// convolution's.
#include <halfwave/sequences.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>

#include "kernels/core/arithmetic.h"
#include "ops/src/error/bound_operator.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"
#include "ops/src/formats.h"
#include "ops/src/sequences/filtering.h"
#include "ops/src/sequences/long_conv.h"
#include "ops/src/sequences/partitioned.h"
#include "ops/src/tracking.h"

namespace halfwave {
namespace sequences {
namespace {

at::Tensor l1_norms(const at::Tensor& lines) { return in_float64(lines).abs().sum(-1); }

Call exact_call(const Call& call) {
  return {in_float64(call.input),
          in_float64(call.kernel),
          in_float64(call.pregate),
          in_float64(call.postgate),
          in_float64(call.skip),
          call.mode == Mode::kStrict ? Mode::kCausal : call.mode,
          "fp64",
          "vendor",
          call.cu_seqlens};
}

PerOperand<at::Tensor> gradients_of(const Call& call, const at::Tensor& grad_output) {
  const PerOperand<bool> wanted{true, true, call.pregate.defined(), call.postgate.defined(),
                                call.skip.defined()};
  return std::apply([](const auto&... each) { return PerOperand<at::Tensor>{each...}; },
                    backward(call, grad_output, wanted));
}

// Each norm here is [items, filters].
class Bound {
 public:
  explicit Bound(const Call& call)
      : call_(call),
        exact_(exact_call(call)),
        taps_(call.taps()),
        working_(format_of(taps_)),
        root_length_(std::sqrt(call.input.size(2))),
        lines_(call.lines(call.gated(call.input, call.pregate))) {
    Call magnitudes = exact_;
    magnitudes.kernel = exact_.kernel.abs();
    if (call.skip.defined()) magnitudes.skip = exact_.skip.abs();
    gain_ = l1_norms(magnitudes.taps());
  }

  [[nodiscard]] LongConvErrorNorms of_long_conv(const at::Tensor& grad_output) const {
    const bool partitioned = is_partitioned(call_);
    const bool packed = call_.cu_seqlens.defined();
    const at::Tensor grad_lines =
        grad_output.defined() ? call_.lines(call_.gated(grad_output, call_.postgate)) : grad_output;
    ErrorNorms engine;
    if (!partitioned || (grad_output.defined() && !packed))
      engine = Filtering(call_, lines_, taps_).error_bound(grad_lines);
    const at::Tensor of_output =
        partitioned ? partitioned_error(lines_, call_.pregate) : engine.output;
    LongConvErrorNorms norms;
    norms.output = finish(of_output, lines_, call_.postgate, forward(exact_));
    if (!grad_output.defined()) return norms;

    const PerOperand<at::Tensor> exact = gradients_of(exact_, in_float64(grad_output));
    const at::Tensor of_input =
        partitioned ? partitioned_error(grad_lines, call_.postgate) : engine.grad_input;
    const at::Tensor of_taps =
        packed ? causal::gradient_error(plan_for(taps_.size(1), {}), lines_, grad_lines,
                                        taps_.size(1), call_.cu_seqlens.size(0))
               : engine.grad_weight.squeeze(1);
    norms.grad_input = finish(of_input, grad_lines, call_.pregate, exact[kInput]);
    norms.grad_weight = kernel_error(of_taps, grad_lines, exact[kKernel]);
    if (call_.pregate.defined())
      norms.grad_pregate = finish(of_input, grad_lines, call_.input, exact[kPregate]);
    if (call_.postgate.defined())
      norms.grad_postgate = finish(of_output, lines_, grad_output, exact[kPostgate]);
    if (call_.skip.defined()) norms.grad_skip = skip_error(of_taps, grad_lines, exact[kSkip]);
    return norms;
  }

  [[nodiscard]] at::Tensor of_stream() const {
    // The first chunk has a plan of its own, with any head.
    const at::Tensor taps = call_.kernel.flatten(0, -2);
    const at::Tensor error =
        causal::sum_error(causal::plan_stream(job_of(call_, taps.size(1)), kind_of(call_)), lines_,
                          taps, causal::kLongestHead);
    return finish(error, lines_, {}, forward(exact_));
  }

 private:
  // The relative error of `count` roundings in the working dtype, with one to spare.
  [[nodiscard]] double roundings(double count) const {
    return std::expm1((count + 1) * working_.unit_roundoff());
  }

  [[nodiscard]] causal::Plan plan_for(int64_t taps, const at::Tensor& gate) const {
    return plan_of(job_of(call_, taps), kind_of(call_, gate));
  }

  // Skip's product is a term like any other.
  [[nodiscard]] at::Tensor partitioned_error(const at::Tensor& lines,
                                             const at::Tensor& gate) const {
    at::Tensor error = l2_norms(lines).mul(gain_).mul(roundings(4));
    for (const at::Tensor& side : sides_of(call_)) {
      if (!side.defined()) continue;
      const auto count = static_cast<int>(side.size(2));
      const causal::Plan plan = plan_for(count, gate);
      error = error.add(causal::sum_error(plan, lines, side.flatten(0, 1),
                                          plan.repairs ? count : plan.head(count)));
    }
    return error;
  }

  // What the rounding of a gate's product can have moved `lines` by.
  [[nodiscard]] at::Tensor gating_error(const at::Tensor& lines) const {
    return l2_norms(lines).mul(roundings(1)).add(root_length_ * working_.smallest_subnormal());
  }

  // From the error of filtering `lines` as they were computed, to that of the gated, rounded
  // result.
  [[nodiscard]] at::Tensor finish(const at::Tensor& filtering, const at::Tensor& lines,
                                  const at::Tensor& gate, const at::Tensor& exact) const {
    const at::Tensor operands = gating_error(lines).add(l2_norms(lines), roundings(call_.laps()));
    at::Tensor error = filtering.add(operands.mul(gain_)).reshape(exact.sizes().slice(0, 2));
    if (gate.defined()) error = error.mul(in_float64(gate).abs().amax(2));
    return with_final_rounding(ErrorKind::kBound, format_of(call_.input), error, exact);
  }

  // [filters]: what the roundings of the gates' products can have moved one tap's gradient by.
  [[nodiscard]] at::Tensor tap_gating_error(const at::Tensor& grad_lines) const {
    const at::Tensor moved = gating_error(lines_);
    return moved.mul(l2_norms(grad_lines))
        .add(gating_error(grad_lines).mul(l2_norms(lines_).add(moved)))
        .sum(0);
  }

  // It is a direct sum, or on the line kernels the first tap's gradient. This covers both.
  [[nodiscard]] at::Tensor skip_error(const at::Tensor& filtering, const at::Tensor& grad_lines,
                                      const at::Tensor& exact) const {
    const auto over_items = [&](const at::Tensor& each) {
      return each.reshape({-1, exact.size(0)}).sum(0);
    };
    at::Tensor error = over_items(tap_gating_error(grad_lines));
    if (runs_in_one_pass(call_)) error = error.add(over_items(filtering));
    const at::Tensor magnitudes =
        over_items(l1_norms(in_float64(lines_).mul(grad_lines))).add(error);
    const auto terms = static_cast<double>(call_.input.size(0) * call_.input.size(2));
    error = error.add(magnitudes, roundings(terms)).add(terms * working_.smallest_subnormal());
    error = unless_overflowing(error, magnitudes.add(error), working_);
    return with_final_rounding(ErrorKind::kBound, format_of(call_.skip), error.unsqueeze(0),
                               exact.view({1, -1, 1}))
        .squeeze(0);
  }

  [[nodiscard]] at::Tensor kernel_error(const at::Tensor& filtering, const at::Tensor& grad_lines,
                                        const at::Tensor& exact) const {
    const at::Tensor error = filtering.add(tap_gating_error(grad_lines), std::sqrt(taps_.size(1)))
                                 .mul(std::sqrt(call_.laps()));
    return with_final_rounding(ErrorKind::kBound, format_of(call_.kernel), error.unsqueeze(0),
                               exact.flatten(0, -2).unsqueeze(0))
        .reshape(exact.sizes().slice(0, exact.dim() - 1));
  }

  const Call& call_;
  Call exact_;
  at::Tensor taps_;
  Format working_;
  double root_length_;
  at::Tensor lines_;
  at::Tensor gain_;  // [filters]: the L1 norm of the taps that are used and of skip.
};

// Adds what autocast did in making `cast` and its gradient of `given` and `grad_output`.
void add_casts(const Call& given, const at::Tensor& grad_output, const Call& cast,
               const at::Tensor& gradient, LongConvErrorNorms& norms) {
  const auto same = [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); };
  if (std::ranges::equal(given.operands(), cast.operands(), same) && same(grad_output, gradient))
    return;
  const Call before = exact_call(given);
  const Call after = exact_call(cast);
  norms.output = with_casts(ErrorKind::kBound, norms.output, forward(after), forward(before));
  if (!gradient.defined()) return;
  const PerOperand<at::Tensor> of_given = gradients_of(before, in_float64(grad_output));
  const PerOperand<at::Tensor> of_cast = gradients_of(after, in_float64(gradient));
  const PerOperand<at::Tensor*> errors{&norms.grad_input, &norms.grad_weight, &norms.grad_pregate,
                                       &norms.grad_postgate, &norms.grad_skip};
  for (int i = 0; i < kOperandCount; ++i) {
    if (!errors[i]->defined()) continue;
    *errors[i] = with_casts(ErrorKind::kBound, *errors[i], of_cast[i], of_given[i],
                            cast_back(given.operands()[i], cast.operands()[i]));
  }
}

// Evaluates `bound` on the call that would run, unless that is empty.
template <class Evaluate>
LongConvErrorNorms checked(const Call& given, const at::Tensor& grad_output, Evaluate bound) {
  const at::NoGradGuard no_grad;
  const Call call = given.autocast();
  const at::Tensor gradient = autocast_operand(grad_output);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  call.check();
  if (gradient.defined()) call.check_like_input("grad_output", gradient);
  TORCH_CHECK(!call.input.is_meta(), "an error depends on the values, which meta tensors lack");
  if (call.input.numel() > 0) {
    call.check_offsets();
    const Call own = call.with_own_filters();
    LongConvErrorNorms norms = bound(Bound(own), gradient);
    if (call.shares_filters() && gradient.defined()) {
      const Call as_items = call.with_channels_as_items();
      norms.grad_weight =
          bound(Bound(as_items), call.channels_as_items(gradient))
              .grad_weight.view(call.kernel.sizes().slice(0, call.kernel.dim() - 1));
    }
    add_casts(given, grad_output, call, gradient, norms);
    return norms;
  }

  const auto zeros = [](const at::Tensor& like) {
    if (!like.defined()) return like;
    return like.new_zeros(like.sizes().slice(0, std::max<int64_t>(like.dim() - 1, 1)), at::kDouble);
  };
  if (!gradient.defined()) return {{zeros(call.input), {}, {}}};
  return {{zeros(call.input), zeros(call.input), zeros(call.kernel)},
          zeros(call.pregate),
          zeros(call.postgate),
          zeros(call.skip)};
}

LongConvErrorNorms bound_of(const Call& call, const at::Tensor& grad_output) {
  return checked(call, grad_output, [](const Bound& bound, const at::Tensor& gradient) {
    return bound.of_long_conv(gradient);
  });
}

// Its schema has `grad_output` in the place of `cu_seqlens`, and that after it.
auto bound_fields(const Call& given, const OptionalTensor& cu_seqlens) {
  Call call = given;
  const at::Tensor grad_output = std::exchange(call.cu_seqlens, cu_seqlens.value_or(at::Tensor()));
  const LongConvErrorNorms norms = bound_of(call, grad_output);
  return std::tuple(norms.output, if_defined(norms.grad_input), if_defined(norms.grad_weight),
                    if_defined(norms.grad_pregate), if_defined(norms.grad_postgate),
                    if_defined(norms.grad_skip));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  const std::string schema = c10::str("long_conv_error_bound", kCallSchema,
                                      ", Tensor? grad_output, Tensor? cu_seqlens=None) -> "
                                      "(Tensor, Tensor?, Tensor?, Tensor?, Tensor?, Tensor?)");
  define_bound<FlatCall<bound_fields>::call>(library, schema, /*autocast=*/true);
  define_bound<streaming::error_bound>(
      library, "stream_error_bound(Tensor signal, Tensor kernel) -> Tensor", /*autocast=*/true);
}

}  // namespace sequences

LongConvErrorNorms long_conv_error_bound(const at::Tensor& input, const at::Tensor& kernel,
                                         const LongConvFuncOptions& options,
                                         const at::Tensor& grad_output) {
  return sequences::bound_of(sequences::make_call(input, kernel, options), grad_output);
}

at::Tensor streaming::error_bound(const at::Tensor& signal, const at::Tensor& kernel) {
  const sequences::Call call{signal, kernel};
  const auto of_stream = [](const sequences::Bound& bound, const at::Tensor& /*gradient*/) {
    return LongConvErrorNorms{{bound.of_stream(), {}, {}}};
  };
  return sequences::checked(call, {}, of_stream).output;
}

}  // namespace halfwave

// The error bounds of long_conv and of streams. docs/internals/numerics.md derives them from
// convolution's.
#include <ATen/ops/constant_pad_nd.h>
#include <halfwave/sequences.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/core/arithmetic.h"
#include "ops/src/error/bound_operator.h"
#include "ops/src/error/factors.h"
#include "ops/src/error/norms.h"
#include "ops/src/formats.h"
#include "ops/src/sequences/long_conv.h"
#include "ops/src/sequences/strict.h"
#include "ops/src/tracking.h"

namespace halfwave {
namespace sequences {
namespace {

at::Tensor l1_norms(const at::Tensor& lines) { return in_float64(lines).abs().sum(-1); }
at::Tensor l2_norms(const at::Tensor& lines) { return plane_norms(in_float64(lines)); }

// From errors on blocks that do not overlap, [items * blocks, filters], to [items, filters].
at::Tensor over_blocks(const at::Tensor& errors, int64_t items) {
  const at::Tensor blocks = errors.unflatten(0, {items, -1}).transpose(1, 2);
  return plane_norms(blocks);
}

Call exact_call(const Call& call) {
  return {in_float64(call.input),
          in_float64(call.kernel),
          in_float64(call.pregate),
          in_float64(call.postgate),
          in_float64(call.skip),
          call.mode == Mode::kCircular ? Mode::kCircular : Mode::kCausal,
          "fp64",
          "vendor"};
}

at::Tensor output_of(const Call& call) {
  at::Tensor output = call.empty_result();
  composed_forward(call, output);
  return output;
}

PerOperand<at::Tensor> gradients_of(const Call& call, const at::Tensor& grad_output) {
  return composed_backward(
      call, grad_output,
      {true, true, call.pregate.defined(), call.postgate.defined(), call.skip.defined()});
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
    const bool strict = call_.mode == Mode::kStrict;
    const at::Tensor grad_lines =
        grad_output.defined() ? call_.lines(call_.gated(grad_output, call_.postgate)) : grad_output;
    ErrorNorms engine;
    if (!strict || grad_output.defined()) {
      engine = Filtering::whole(call_, lines_, taps_).error_bound(grad_lines);
    }
    const at::Tensor forward = strict ? strict_error(lines_) : engine.output;
    LongConvErrorNorms norms;
    norms.output = finish(forward, lines_, call_.postgate, output_of(exact_));
    if (!grad_output.defined()) return norms;

    const PerOperand<at::Tensor> exact = gradients_of(exact_, in_float64(grad_output));
    const at::Tensor backward = strict ? strict_error(grad_lines.flip(2)) : engine.grad_input;
    const at::Tensor of_taps = engine.grad_weight.squeeze(1);
    norms.grad_input = finish(backward, grad_lines, call_.pregate, exact[kInput]);
    norms.grad_weight = kernel_error(of_taps, grad_lines, exact[kKernel]);
    if (call_.pregate.defined())
      norms.grad_pregate = finish(backward, grad_lines, call_.input, exact[kPregate]);
    if (call_.postgate.defined())
      norms.grad_postgate = finish(forward, lines_, grad_output, exact[kPostgate]);
    if (call_.skip.defined()) norms.grad_skip = skip_error(of_taps, grad_lines, exact[kSkip]);
    return norms;
  }

  [[nodiscard]] at::Tensor of_stream() const {
    const at::Tensor taps = call_.kernel.flatten(0, -2).to(taps_.scalar_type());
    const auto [size, count] = Partitioning(taps.size(1));
    // The sum over partitions is a sum over channels, each of them the signal a block earlier.
    const at::Tensor delayed =
        at::constant_pad_nd(with_length(lines_, round_up(lines_.size(2), size)),
                            {(count - 1) * size, 0})
            .unfold(2, count * size, size)
            .unflatten(3, {count, size})
            .transpose(1, 2)
            .flatten(0, 1)
            .flatten(1, 2);
    const at::Tensor partitions = partition_taps(taps, size, count).flip(1);
    const at::Tensor past = over_blocks(
        Filtering::past(call_, delayed, partitions).error_bound().output, lines_.size(0));

    // A stream's spectra are not scaled, so they can underflow and overflow.
    const at::Tensor signal = l1_norms(lines_).add(1);
    const at::Tensor filter = l1_norms(taps).add(1);
    const at::Tensor underflow =
        signal.add(filter).add(count).mul(root_length_ * working_.smallest_normal());
    const at::Tensor overflows = signal.mul(filter).gt(working_.largest() / (8.0 * size));
    const at::Tensor error = with_triangles(past.add(underflow), lines_, size, 1)
                                 .masked_fill(overflows, std::numeric_limits<double>::infinity());
    return finish(error, lines_, {}, output_of(exact_));
  }

 private:
  // The relative error of `count` roundings in the working dtype, with one to spare.
  [[nodiscard]] double roundings(double count) const {
    return std::expm1((count + 1) * working_.unit_roundoff());
  }

  [[nodiscard]] at::Tensor strict_error(const at::Tensor& lines) const {
    const StrictFiltering strict(call_, lines, taps_);
    at::Tensor past = gain_.new_zeros({lines.size(0), lines.size(1)});
    for (const auto level : strict.levels()) {
      past = past.add(over_blocks(strict.squares(level).error_bound().output, lines.size(0)));
    }
    return with_triangles(past, lines, strict.diagonal_size(), std::ssize(strict.levels()));
  }

  // Adds the errors of the direct sums of `size` terms, and of adding `parts` results to those.
  [[nodiscard]] at::Tensor with_triangles(const at::Tensor& past, const at::Tensor& lines,
                                          int64_t size, int64_t parts) const {
    const at::Tensor norms = l2_norms(lines);
    const at::Tensor error = past.add(norms.mul(l1_norms(taps_.slice(1, 0, size))), roundings(size))
                                 .add(root_length_ * size * working_.smallest_normal());
    const at::Tensor total = error.add(norms.mul(gain_).add(error), roundings(parts));
    // Terms that cancel in the end can overflow on the way.
    return unless_overflowing(total, in_float64(lines).abs().amax(2).mul(gain_).add(total),
                              working_);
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
  norms.output = with_casts(ErrorKind::kBound, norms.output, output_of(after), output_of(before));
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
    LongConvErrorNorms norms = bound(Bound(call), gradient);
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

auto bound_fields(const Call& call, const OptionalTensor& grad_output) {
  const LongConvErrorNorms norms = bound_of(call, grad_output.value_or(at::Tensor()));
  return std::tuple(norms.output, if_defined(norms.grad_input), if_defined(norms.grad_weight),
                    if_defined(norms.grad_pregate), if_defined(norms.grad_postgate),
                    if_defined(norms.grad_skip));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  const std::string schema =
      c10::str("long_conv_error_bound", kCallSchema,
               ", Tensor? grad_output) -> (Tensor, Tensor?, Tensor?, Tensor?, Tensor?, Tensor?)");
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
  // A stream's transforms are the vendor engine's.
  const sequences::Call call{.input = signal, .kernel = kernel, .algorithm = "vendor"};
  const auto of_stream = [](const sequences::Bound& bound, const at::Tensor& /*gradient*/) {
    return LongConvErrorNorms{{bound.of_stream(), {}, {}}};
  };
  return sequences::checked(call, {}, of_stream).output;
}

}  // namespace halfwave

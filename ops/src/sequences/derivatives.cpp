// Autograd for long_conv, to any order. Only the operands are saved.
//
// The sum of `grad_output * output` is linear in each of the call's operands, and in `grad_output`.
// The two operators give its partial derivatives, and so all of each other's.
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>

#include "ops/src/operators.h"
#include "ops/src/rehearsal.h"
#include "ops/src/sequences/long_conv.h"
#include "ops/src/tracking.h"

namespace halfwave::sequences {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The places of what is saved after the operands.
constexpr int kGradOutput = kOperandCount;
constexpr int kOffsets = kGradOutput + 1;

void save(AutogradContext* context, const Call& call, const at::Tensor& grad_output = {}) {
  context->save_for_backward({call.input, call.kernel, call.pregate, call.postgate, call.skip,
                              grad_output, call.cu_seqlens});
  context->saved_data["mode"] = mode_name(call.mode);
  context->saved_data["precision"] = call.precision;
  context->saved_data["algorithm"] = call.algorithm;
}

Call call_of(AutogradContext* context, const variable_list& saved) {
  const auto setting = [&](const char* key) { return context->saved_data[key].toStringView(); };
  return {saved[kInput],        saved[kKernel],       saved[kPregate],
          saved[kPostgate],     saved[kSkip],         parse_mode(setting("mode")),
          setting("precision"), setting("algorithm"), saved[kOffsets]};
}

// Autograd numbers only the tensors that were given.
std::array<bool, kOffsets> needed(AutogradContext* context, const variable_list& saved) {
  std::array<bool, kOffsets> flags{};
  for (size_t i = 0, given = 0; i < flags.size(); ++i)
    flags[i] = saved[i].defined() && context->needs_input_grad(given++);
  return flags;
}

variable_list gradients_of(const Call& call, const at::Tensor& grad_output, const bool* flags) {
  PerOperand<bool> wanted{};
  std::copy_n(flags, wanted.size(), wanted.begin());
  if (wanted == PerOperand<bool>{}) return variable_list(kOperandCount);
  return std::apply([](const auto&... each) { return variable_list{each...}; },
                    dispatch_long_conv_backward(call, grad_output, wanted));
}

// In both, the call's tensors come before it too, where autograd looks for them.
struct LongConv : torch::autograd::Function<LongConv> {
  static constexpr bool is_traceable = true;

  static at::Tensor forward(AutogradContext* context, const at::Tensor& /*input*/,
                            const at::Tensor& /*kernel*/, const OptionalTensor& /*pregate*/,
                            const OptionalTensor& /*postgate*/, const OptionalTensor& /*skip*/,
                            const Call& call) {
    save(context, call);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto convolve = [&] { return dispatch_long_conv(call); };
    if (!is_plain(call.input) || !is_plain(call.kernel)) return convolve();
    return with_all_kernels(convolve, [&](const at::Tensor& output) {
      PerOperand<bool> wanted{};
      std::ranges::transform(call.operands(), wanted.begin(), [](const at::Tensor& operand) {
        return operand.defined() && operand.requires_grad();
      });
      dispatch_long_conv_backward(call, output, wanted);
    });
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    variable_list results =
        gradients_of(call_of(context, saved), gradients[0], needed(context, saved).data());
    results.emplace_back();
    return results;
  }
};

struct LongConvBackward : torch::autograd::Function<LongConvBackward> {
  static constexpr bool is_traceable = true;

  // Returns only the wanted gradients: a Function's results must be defined.
  static variable_list forward(AutogradContext* context, const at::Tensor& /*input*/,
                               const at::Tensor& /*kernel*/, const OptionalTensor& /*pregate*/,
                               const OptionalTensor& /*postgate*/, const OptionalTensor& /*skip*/,
                               const at::Tensor& grad_output, const Call& call,
                               PerOperand<bool> wanted) {
    save(context, call, grad_output);
    context->set_materialize_grads(false);
    context->saved_data["wanted"] = std::vector<int64_t>(wanted.begin(), wanted.end());
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    variable_list results = gradients_of(call, grad_output, wanted.data());
    std::erase_if(results, [](const at::Tensor& result) { return !result.defined(); });
    return results;
  }

  // Each of `changes` has the shape of an operand, and takes its place in the sum.
  static variable_list backward(AutogradContext* context, const variable_list& changes) {
    const variable_list saved = context->get_saved_variables();
    const std::vector<int64_t> wanted = context->saved_data["wanted"].toIntVector();
    variable_list totals(kGradOutput + 3);
    for (int place = 0, next = 0; place < kOperandCount; ++place) {
      if (wanted[place] == 0 || !changes[next++].defined()) continue;
      variable_list operands = saved;
      auto others = needed(context, saved);
      // The kernel and skip add, and so count as one operand.
      for (const int own : {place, place == kKernel ? kSkip : place == kSkip ? kKernel : place}) {
        others[own] = false;
        if (own != place && saved[own].defined()) operands[own] = at::zeros_like(saved[own]);
      }
      operands[place] = changes[next - 1];
      const Call call = call_of(context, operands);
      variable_list terms = gradients_of(call, saved[kGradOutput], others.data());
      terms.push_back(others[kGradOutput] ? dispatch_long_conv(call) : at::Tensor());
      for (size_t i = 0; i < terms.size(); ++i) {
        if (terms[i].defined())
          totals[i] = totals[i].defined() ? totals[i].add(terms[i]) : terms[i];
      }
    }
    return totals;
  }
};

template <class Function, class... Rest>
auto apply(const Call& call, const Rest&... rest) {
  return Function::apply(call.input, call.kernel, if_defined(call.pregate),
                         if_defined(call.postgate), if_defined(call.skip), rest...);
}

at::Tensor long_conv(const Call& call) {
  if (std::ranges::any_of(call.operands(), is_tracked)) return apply<LongConv>(call, call);
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return dispatch_long_conv(call);
}

OperandGradients long_conv_backward(const Call& call, const at::Tensor& grad_output,
                                    PerOperand<bool> wanted) {
  if (!std::ranges::any_of(call.operands(), is_tracked) && !is_tracked(grad_output)) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return dispatch_long_conv_backward(call, grad_output, wanted);
  }
  const variable_list made = apply<LongConvBackward>(call, grad_output, call, wanted);
  PerOperand<at::Tensor> gradients;
  for (int i = 0, next = 0; i < kOperandCount; ++i) {
    if (wanted[i]) gradients[i] = made[next++];
  }
  return std::tuple_cat(gradients);
}

}  // namespace

TORCH_LIBRARY_IMPL(halfwave, Autograd, library) {
  library.impl("long_conv", TORCH_FN(FlatCall<long_conv>::call));
  library.impl("long_conv_backward",
               TORCH_FN(OptionalResults<FlatCall<long_conv_backward>::call>::call));
}

}  // namespace halfwave::sequences

// Autograd for long_conv. Only the operands are saved.
#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <algorithm>

#include "ops/src/sequences/long_conv.h"
#include "ops/src/tracking.h"

namespace halfwave::sequences {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct LongConv : torch::autograd::Function<LongConv> {
  static constexpr bool is_traceable = true;

  // The call's tensors come before it too, where autograd looks for them.
  static at::Tensor forward(AutogradContext* context, const at::Tensor& /*input*/,
                            const at::Tensor& /*kernel*/, const OptionalTensor& /*pregate*/,
                            const OptionalTensor& /*postgate*/, const OptionalTensor& /*skip*/,
                            const Call& call) {
    const PerOperand<at::Tensor> operands = call.operands();
    context->save_for_backward({operands.begin(), operands.end()});
    context->saved_data["mode"] = mode_name(call.mode);
    context->saved_data["precision"] = call.precision;
    context->saved_data["algorithm"] = call.algorithm;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return dispatch_long_conv(call);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    const variable_list saved = context->get_saved_variables();
    const auto setting = [&](const char* key) { return context->saved_data[key].toStringView(); };
    const Call call{saved[kInput],        saved[kKernel],      saved[kPregate],
                    saved[kPostgate],     saved[kSkip],        parse_mode(setting("mode")),
                    setting("precision"), setting("algorithm")};
    // Autograd numbers only the operands that were given.
    PerOperand<bool> wanted{};
    for (size_t i = 0, given = 0; i < wanted.size(); ++i) {
      wanted[i] = saved[i].defined() && context->needs_input_grad(given++);
    }

    PerOperand<at::Tensor> results;
    if (at::GradMode::is_enabled() && gradients[0].sym_numel() > 0) {
      results = composed_backward(call, gradients[0], wanted);
    } else {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      std::tie(results[0], results[1], results[2], results[3], results[4]) =
          dispatch_long_conv_backward(call, gradients[0], wanted);
    }
    variable_list list(results.begin(), results.end());
    list.emplace_back();
    return list;
  }
};

at::Tensor long_conv(const Call& call) {
  if (std::ranges::any_of(call.operands(), is_tracked)) {
    return LongConv::apply(call.input, call.kernel, if_defined(call.pregate),
                           if_defined(call.postgate), if_defined(call.skip), call);
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return dispatch_long_conv(call);
}

}  // namespace

TORCH_LIBRARY_IMPL(halfwave, Autograd, library) {
  library.impl("long_conv", TORCH_FN(FlatCall<long_conv>::call));
}

}  // namespace halfwave::sequences

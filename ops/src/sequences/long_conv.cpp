// The operators long_conv and long_conv_backward: schemas, shapes, autocast and the choice of
// engine.
#include "ops/src/sequences/long_conv.h"

#include <halfwave/sequences.h>
#include <torch/library.h>

#include <algorithm>
#include <functional>

#include "ops/src/engines/run.h"
#include "ops/src/operators.h"
#include "ops/src/rehearsal.h"
#include "ops/src/sequences/partitioned.h"

namespace halfwave {
namespace sequences {
namespace {

// An engine is chosen in these two. It gets a checked call that is not empty, and fills results
// that have their final dtype and strides. Gradients that are not wanted are undefined.

void run_forward(const Call& given, at::Tensor& output) {
  if (is_partitioned(given)) return partitioned_forward(given, output);
  const Call call = given.with_own_filters();
  if (!forward_in_one_pass(call, output)) composed_forward(call, output);
}

void run_backward(const Call& given, const at::Tensor& grad_output,
                  PerOperand<at::Tensor> gradients) {
  if (given.shares_filters() && gradients[kKernel].defined()) {
    run_backward(given.with_channels_as_items(), given.channels_as_items(grad_output),
                 {at::Tensor(), std::exchange(gradients[kKernel], {}).flatten(0, -2)});
  }
  if (is_partitioned(given)) partitioned_backward(given, grad_output, gradients);
  // Alone, skip's gradient takes no convolution.
  const bool convolves =
      std::any_of(gradients.begin(), gradients.begin() + kSkip, std::mem_fn(&at::Tensor::defined));
  const Call call = convolves ? given.with_own_filters() : given;
  if (convolves && backward_in_one_pass(call, grad_output, gradients)) return;
  composed_backward(call, grad_output, gradients);
}

}  // namespace

// The same kernels serve meta tensors, whose sizes may be symbolic.

at::Tensor forward(const Call& call) {
  call.check();
  at::Tensor output = call.empty_result();
  if (has_no_work(output.device()) || output.numel() == 0) return output;
  const EngineScope scope(output.device());
  call.check_offsets();
  return with_all_kernels([&] {
    run_forward(call, output);
    return output;
  });
}

OperandGradients backward(const Call& call, const at::Tensor& grad_output,
                          PerOperand<bool> wanted) {
  call.check();
  call.check_like_input("grad_output", grad_output);
  const bool works = !has_no_work(grad_output.device());
  const bool empty = works && grad_output.numel() == 0;
  PerOperand<at::Tensor> gradients;
  for (const Operand operand : {kInput, kKernel, kPregate, kPostgate, kSkip}) {
    if (!wanted[operand]) continue;
    TORCH_CHECK(call.operands()[operand].defined(), "output_mask asks for the gradient of operand ",
                static_cast<int>(operand), ", which was not given");
    gradients[operand] = call.empty_result(operand);
    if (empty) gradients[operand].zero_();
  }
  if (!works || empty) return std::tuple_cat(gradients);
  const EngineScope scope(grad_output.device());
  call.check_offsets();
  return with_all_kernels([&] {
    run_backward(call, grad_output, gradients);
    return std::tuple_cat(gradients);
  });
}

namespace {

using BackwardKernel = OptionalResults<FlatCall<backward>::call>;

at::Tensor forward_under_autocast(const Call& call) {
  const Call cast = call.autocast();
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return dispatch_long_conv(cast);
}

template <auto Kernel, class... Extra>
auto call_flat(const char* name, const Call& call, const Extra&... extra) {
  return call_operator<Kernel>(name, call.input, call.kernel, if_defined(call.pregate),
                               if_defined(call.postgate), if_defined(call.skip),
                               mode_name(call.mode), call.precision, call.algorithm,
                               if_defined(call.cu_seqlens), extra...);
}

}  // namespace

at::Tensor dispatch_long_conv(const Call& call) {
  return call_flat<FlatCall<forward>::call>("halfwave::long_conv", call);
}

OperandGradients dispatch_long_conv_backward(const Call& call, const at::Tensor& grad_output,
                                             PerOperand<bool> wanted) {
  return undefined_if_absent(
      call_flat<BackwardKernel::call>("halfwave::long_conv_backward", call, grad_output, wanted));
}

TORCH_LIBRARY_FRAGMENT(halfwave, library) {
  library.def(c10::str("long_conv", kCallSchema, ", Tensor? cu_seqlens=None) -> Tensor").c_str(),
              {at::Tag::pt2_compliant_tag});
  define_gradient_operator(
      library,
      c10::str("long_conv_backward", kCallSchema,
               ", Tensor? cu_seqlens, Tensor grad_output, bool[5] output_mask)"),
      kOperandCount, torch::CppFunction(&FlatCall<dispatch_long_conv_backward>::call));
  for (const auto key : {c10::DispatchKey::CompositeExplicitAutograd, c10::DispatchKey::Meta}) {
    library.impl("long_conv", key, TORCH_FN(FlatCall<forward>::call));
    library.impl("long_conv_backward", key, TORCH_FN(BackwardKernel::call));
  }
  for (const auto key : {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA}) {
    library.impl("long_conv", key, TORCH_FN(FlatCall<forward_under_autocast>::call));
  }
}

}  // namespace sequences

at::Tensor long_conv(const at::Tensor& input, const at::Tensor& kernel,
                     const LongConvFuncOptions& options) {
  return sequences::dispatch_long_conv(sequences::make_call(input, kernel, options));
}

}  // namespace halfwave

// long_conv in several passes, from the convolution operator and ATen's. It serves every device,
// mode and engine. Calls here are checked and not empty.
#pragma once

#include "ops/src/sequences/call.h"

namespace halfwave::sequences {

// Writes to a tensor from `empty_result`.
void composed_forward(const Call& call, at::Tensor& output);

// The wanted gradients, in the working dtype and any layout. Autograd sees every step, so this also
// gives the higher derivatives.
PerOperand<at::Tensor> composed_backward(const Call& call, const at::Tensor& grad_output,
                                         PerOperand<bool> wanted);

}  // namespace halfwave::sequences

// A transposed convolution is the input's gradient in a convolution with the same weight.
#pragma once

#include "ops/src/conv/normal_call.h"

namespace halfwave {

// The operands of that gradient. `input` is a placeholder with the result's sizes. Throws what
// torch's transposed convolution would for a wrong argument.
BackwardTensors as_input_gradient(const NormalCall& call);

// The bias, shaped so that it can be added to the result.
at::Tensor bias_column(const NormalCall& call);

}  // namespace halfwave

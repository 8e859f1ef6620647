// The calls that only torch's own functions take.
#pragma once

#include "ops/src/conv/normal_call.h"

namespace halfwave {

// Throws if an engine or a precision is named for tensors that no engine reads.
bool needs_stock(const NormalCall& call, bool transposed);

at::Tensor stock_convolution(const NormalCall& call, bool transposed);

}  // namespace halfwave

// The tensors that engines write.
#pragma once

#include "ops/src/engines/engine.h"

namespace halfwave {

at::MemoryFormat layout_of(const Problem& problem);

at::Tensor empty_output(const Problem& problem, const at::Tensor& like);

// Where a cut axis has padding that repeats samples, this is the padded input's gradient,
// contiguous and in fp32. Samples that no tile writes are zeros.
at::Tensor empty_input_gradient(const Job& job, const at::Tensor& like);
// Folds such padding back, and gives the gradient the problem's layout and `like`'s dtype.
at::Tensor finished_input_gradient(const Job& job, const at::Tensor& written,
                                   const at::Tensor& like);

}  // namespace halfwave

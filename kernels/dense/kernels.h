// The shape and the launch of each kernel of a dense pass.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/dense/plan.h"
#include "kernels/dense/tables.h"

namespace halfwave {

struct TransformKernel {
  DenseShape shape;
  DenseLayout layout;  // With its counts rounded up, so that similar sizes share a kernel.
};

// Of the tensor in `role`, if it is aligned to 16 bytes and dense in its layout.
TransformKernel dense_transform(const DenseTask& task, DenseStep step, Role role,
                                bool channels_last);
ProductShape dense_product(const DenseTask& task, Product product);

// Whether a quad of planes fits the card's shared memory.
bool transforms_fit(const DenseTask& task);
// Enough parts of the filter's gradient to fill the card.
int count_slices(const DenseTask& task);

// Whether the tensor that a step writes is the gradient of the padded input, in fp32.
inline bool writes_padded(const DenseTask& task, DenseStep step, Role role) {
  return step > DenseStep::kFftFilter && role == Role::kInput &&
         folds_gradient(task.problem, task.pass.tiling);
}

// Two take DenseArguments, then one ProductArguments, and the last two ScaleArguments.
KernelCall transform_call(const TransformKernel& kernel, int64_t blocks);
KernelCall refresh_call(const TransformKernel& kernel);
KernelCall product_call(const ProductShape& shape, int64_t blocks);
KernelCall measure_call(Scalar data, int64_t blocks);
KernelCall balance_call(int64_t groups);

}  // namespace halfwave

// The dense kernels' source, with their tables in it.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/dense/kernels.h"

namespace halfwave {

// Two take DenseArguments, then one ProductArguments, and the last two ScaleArguments.
KernelCall transform_call(const TransformKernel& kernel, int64_t blocks);
KernelCall refresh_call(const TransformKernel& kernel);
KernelCall product_call(const ProductShape& shape, int64_t blocks);
KernelCall measure_call(Scalar data, int64_t blocks);
KernelCall balance_call(int64_t groups);

}  // namespace halfwave

// The source of a line kernel: its shape, and a call of the template.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/line/shape.h"

namespace halfwave {

// All take LineArguments. Problems of one size class give equal variants.
KernelCall line_call(const LineShape& shape, int64_t blocks);
KernelCall line_call(const LinePeaksShape& shape, int64_t blocks);
KernelCall line_call(const LinePassShape& shape, int64_t blocks);

}  // namespace halfwave

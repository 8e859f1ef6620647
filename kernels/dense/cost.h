// How long a dense pass takes on an H200.
#pragma once

#include "kernels/dense/plan.h"

namespace halfwave {

// To make the pass's own result, the filter's gradient, or both.
double dense_seconds(const DenseTask& task, bool result, bool filter_gradient);

}  // namespace halfwave

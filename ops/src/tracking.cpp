#include "ops/src/tracking.h"

#define AT_PER_OPERATOR_HEADERS  // Or the header below includes every operator.
#include <ATen/TensorSubclassLikeUtils.h>

namespace halfwave {

bool is_plain(const at::Tensor& tensor) {
  return (tensor.is_cpu() || tensor.is_cuda()) && !at::isTensorSubclassLike(tensor);
}

}  // namespace halfwave

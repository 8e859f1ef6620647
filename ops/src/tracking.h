#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

namespace halfwave {

// Whether a call with this operand must go through its autograd Function. Tangents count too: a
// Function refuses them, where skipping it would silently drop them.
inline bool is_tracked(const at::Tensor& tensor) {
  return tensor.defined() &&
         ((at::GradMode::is_enabled() && tensor.requires_grad()) || tensor._fw_grad(0).defined());
}

// Whether the tensor has values on the CPU or a GPU, and nothing traces or transforms its use.
bool is_plain(const at::Tensor& tensor);

}  // namespace halfwave

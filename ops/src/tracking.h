// What autograd, autocast and tracing would do to an operand.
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

// The tensor as torch's convolution would see it under the autocast now in force, if any.
at::Tensor autocast_operand(const at::Tensor& tensor);
// The same for the kernel and skip of a sequence, which stay in fp32.
at::Tensor autocast_coefficients(const at::Tensor& tensor);

}  // namespace halfwave

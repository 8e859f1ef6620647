// The tensors that engines read and write.
#pragma once

#include "kernels/core/tensor_view.h"
#include "kernels/core/tiling.h"
#include "ops/src/engines/engine.h"

namespace halfwave {

// For reading and for writing: the kernels' arguments do not tell the two apart. It is empty for an
// undefined tensor.
TensorView view_of(const at::Tensor& tensor);

at::MemoryFormat layout_of(const Problem& problem);

at::Tensor empty_output(const Problem& problem, const at::Tensor& like);

// In the layout that is asked for, on a GPU, for 16 or 32 bits. From the other dense layout this is
// several times as fast as ATen's copy.
at::Tensor in_layout(const at::Tensor& tensor, bool channels_last);

// The same between [items, channels, length] of one dtype, on any device.
void copy_lines(const at::Tensor& to, const at::Tensor& from);

// How an engine that does not make the bias's gradient starts its backward pass: it has that one,
// and room for the weight's.
GradientList start_gradients(const BackwardTensors& tensors, GradientMask mask);

// Adds up fp32 `parts`, [slices, values], in a fixed order. The first values are the taps'.
void sum_slices(const at::Tensor& parts, const at::Tensor& grad_taps,
                const at::Tensor& grad_bias = {});

// Where a cut axis has padding that repeats samples, this is the padded input's gradient,
// contiguous and in fp32 or better. Samples that no tile writes are zeros.
at::Tensor empty_input_gradient(const Job& job, const Tiling& tiling, const at::Tensor& like);
// Folds such padding back, and gives the gradient the problem's layout and `like`'s dtype.
at::Tensor finished_input_gradient(const Job& job, const Tiling& tiling, const at::Tensor& written,
                                   const at::Tensor& like);

}  // namespace halfwave

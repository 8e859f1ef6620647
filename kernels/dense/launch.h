// The launches of a dense pass: their order, and each kernel's shape and arguments.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/core/tensor_view.h"
#include "kernels/dense/plan.h"

namespace halfwave {

// Forward, the source is the input, and backward the output's gradient. Results that are not wanted
// are null, and so may be what only they need. All are aligned to 16 bytes and dense in their
// layout, which for the filters and their gradient is contiguous.
struct DenseTensors {
  TensorView source{};
  TensorView result{};  // A gradient that is to be folded is padded, contiguous and in fp32.
  TensorView input{};   // For the filters' gradient.
  TensorView filters{};
  TensorView filter_gradient{};
  TensorView bias{};
  void* filter_space = nullptr;
  void* workspace = nullptr;
  FilterChecksums checksums{};  // If `filter_space` is kept from pass to pass, as one chunk.
  // For a task that is checked: [tiles of all the items, channels], and one for each filter.
  Levels<float>* levels = nullptr;
  TapsLevels<float>* taps_levels = nullptr;
};

void run_dense(const DenseTask& task, const DenseTensors& tensors, const Launcher& launch);

// A range of the groups, of each group's channels, and of the tiles of all the items.
struct DenseChunk {
  Range groups;
  Range channels;
  Range tiles;
};

// `padded` tells the fp32 gradient of the padded input.
DensePlanes signal_planes(const DenseTask& task, Role role, TensorView tensor, DenseChunk chunk,
                          bool padded);
// Of the filters or their gradient, with the channels of the pass's result.
DensePlanes filter_planes(const DenseTask& task, void* data, DenseChunk chunk);

DenseSets signal_sets(const DenseTask& task, Role role, TensorView tensor);
DenseSets filter_sets(const DenseTask& task, const void* data);

// The shape and the launch of each kernel of a dense pass.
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

// Two take DenseArguments, then one ProductArguments, one LevelArguments, and the last two
// ScaleArguments.
KernelCall transform_call(const TransformKernel& kernel, int64_t blocks);
KernelCall refresh_call(const TransformKernel& kernel);
KernelCall product_call(const ProductShape& shape, int64_t blocks);
KernelCall levels_call(int64_t blocks, bool volume);
KernelCall measure_call(Scalar data, int64_t blocks);
KernelCall balance_call(int64_t groups);

}  // namespace halfwave

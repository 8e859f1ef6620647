// Tensors as the dense kernels see them.
#pragma once

#include "kernels/dense/launch.h"

namespace halfwave {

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

}  // namespace halfwave

// What the operator asks of the GPU. gpu.cpp answers in a build with CUDA, and no_gpu.cpp in one
// without, where GPU tensors are left to ATen.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "kernels/core/device.h"
#include "kernels/core/format.h"
#include "kernels/core/kernel_call.h"
#include "kernels/core/tensor_map.h"

namespace halfwave::gpu {

// Whether this build has code for the device, as it has for meta tensors in a card's rehearsal. The
// functions below `describe` need that.
bool serves(at::Device device);

// Meta tensors are planned as for an H200, or for the card of a rehearsal.
Device describe(at::Device device);

int64_t memory_bytes(at::Device device);

// Before a cached tensor is used: keeps its memory until the current stream is done with it.
void keep_for_stream(const at::Tensor& tensor);
// Whether the device's current stream is being captured into a graph.
bool capturing(at::Device device);

// So many contiguous real planes to their half spectra, or back, with no normalisation.
struct RealFft {
  void* source;  // It may be overwritten.
  void* result;
  Format format;
  std::span<const int64_t> sizes;
  int64_t count;
  bool inverse;
};

// By cuFFT.
void real_fft(const RealFft& fft, at::Device device);

// Gives it the form that a GPU reads.
void encode(TensorMap& map, at::Device device);

// These throw KernelError if the kernel cannot be compiled or loaded. The first needs no GPU, and
// only fills the cache. The others leave a missing kernel to a rehearsal, if there is one.
void compile(const KernelCall& call, const Device& card);
void load(const KernelCall& call, at::Device device);
// On the device's current stream.
void launch(const KernelCall& call, const void* argument, at::Device device);

inline Launcher launcher(at::Device device) {
  return [device](const KernelCall& call, const void* argument) { launch(call, argument, device); };
}

}  // namespace halfwave::gpu

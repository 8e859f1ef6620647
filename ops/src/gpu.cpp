#include "ops/src/gpu.h"

#include <ATen/ops/empty.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include <limits>

#include "kernels/jit/cache.h"
#include "kernels/jit/cufft_plan.h"
#include "kernels/jit/kernel.h"
#include "ops/src/rehearsal.h"

namespace halfwave::gpu {
namespace {

cudaStream_t current_stream(at::Device device) {
  return c10::cuda::getCurrentCUDAStream(device.index()).stream();
}

// Null if a rehearsal has noted it instead. A graph must not capture one.
const cuda::Kernel* kernel_for(const KernelCall& call, at::Device device) {
  if (!Rehearsal::has_begun()) {
    if (const cuda::Kernel* kernel = cuda::find_loaded(call, device.index())) return kernel;
    if (Rehearsal::current() == nullptr || capturing(device)) {
      const c10::cuda::CUDAGuard guard(device);
      return &cuda::load(call, device.index());
    }
  }
  TORCH_CHECK(device.is_meta() || !Rehearsal::card(), "a card's rehearsal takes only meta tensors");
  Rehearsal::current()->note(call, device);
  return nullptr;
}

}  // namespace

bool serves(at::Device device) {
  return device.is_cuda() || (device.is_meta() && Rehearsal::card());
}

Device describe(at::Device device) {
  if (device.is_cuda()) return cuda::describe(device.index());
  return device.is_meta() ? Rehearsal::card().value_or(kH200) : Device{!device.is_cpu()};
}

int64_t memory_bytes(at::Device device) {
  if (device.is_meta()) return std::numeric_limits<int64_t>::max();
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, device.index()), "describe the GPU");
  return static_cast<int64_t>(properties.totalGlobalMem);
}

void keep_for_stream(const at::Tensor& tensor) {
  if (tensor.is_meta()) return;
  c10::cuda::CUDACachingAllocator::recordStream(
      tensor.storage().data_ptr(), c10::cuda::getCurrentCUDAStream(tensor.device().index()));
}

bool capturing(at::Device device) {
  if (device.is_meta()) return false;
  const c10::cuda::CUDAGuard guard(device);
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

void real_fft(const RealFft& fft, at::Device device) {
  if (Rehearsal::has_begun()) return;
  // cuFFT needs a current context, which a new thread, such as autograd's, may lack.
  cuda::check(cudaSetDevice(device.index()), "select the GPU");
  const auto plan = cuda::FftPlan::get({.device = device.index(),
                                        .format = fft.format,
                                        .fft_sizes = {fft.sizes.begin(), fft.sizes.end()},
                                        .batch = fft.count,
                                        .inverse = fft.inverse},
                                       capturing(device));
  const at::Tensor work = at::empty(plan->work_bytes(), at::device(device).dtype(at::kByte));
  plan->run(fft.source, fft.result, work.data_ptr(), current_stream(device));
}

void encode(TensorMap& map, at::Device device) {
  if (!Rehearsal::has_begun() && !device.is_meta()) cuda::encode(map, device.index());
}

void compile(const KernelCall& call, const Device& card) {
  cuda::cubin_of(call, card.architecture);
}

void load(const KernelCall& call, at::Device device) { kernel_for(call, device); }

void launch(const KernelCall& call, const void* argument, at::Device device) {
  const cuda::Kernel* kernel = kernel_for(call, device);
  if (kernel == nullptr) return;
  const c10::cuda::CUDAGuard guard(device);
  kernel->launch(call.blocks, argument, current_stream(device));
}

}  // namespace halfwave::gpu

#include "ops/src/gpu.h"

#include <ATen/ops/empty.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

#include "kernels/jit/cufft_plan.h"
#include "kernels/jit/kernel.h"

namespace halfwave::gpu {
namespace {

cudaStream_t current_stream(at::Device device) {
  return c10::cuda::getCurrentCUDAStream(device.index()).stream();
}

}  // namespace

bool serves(at::Device device) { return device.is_cuda(); }

Device describe(at::Device device) {
  if (device.is_cuda()) return cuda::describe(device.index());
  return device.is_meta() ? kH100 : Device{!device.is_cpu()};
}

int64_t memory_bytes(at::Device device) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, device.index()), "describe the GPU");
  return static_cast<int64_t>(properties.totalGlobalMem);
}

void keep_for_stream(const at::Tensor& tensor) {
  c10::cuda::CUDACachingAllocator::recordStream(
      tensor.storage().data_ptr(), c10::cuda::getCurrentCUDAStream(tensor.device().index()));
}

bool capturing(at::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  return c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None;
}

void real_fft(const RealFft& fft, at::Device device) {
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

void load(const KernelCall& call, at::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  cuda::load(call, device.index());
}

void launch(const KernelCall& call, const void* argument, at::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  cuda::load(call, device.index()).launch(call.blocks, argument, current_stream(device));
}

}  // namespace halfwave::gpu

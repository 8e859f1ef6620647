#include "kernels/jit/cufft_plan.h"

#include <cufftXt.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "kernels/core/lru_cache.h"

namespace halfwave::cuda {
namespace {

constexpr int64_t kCachedPlans = 256;

std::string cause_of(cufftResult result) {
  if (result == CUFFT_ALLOC_FAILED) return "cuFFT is out of memory";
  if (result == CUFFT_INVALID_SIZE || result == CUFFT_NOT_SUPPORTED)
    return "cuFFT does not take this size in this precision";
  return "cuFFT error " + std::to_string(result);
}

void check(cufftResult result, const char* action) {
  if (result == CUFFT_SUCCESS) return;
  // cuFFT leaves behind the error of a CUDA call of its own, which torch would blame on a later
  // one.
  cudaGetLastError();
  throw std::runtime_error(std::string("Halfwave could not ") + action + ": " + cause_of(result));
}

// The real type and the complex one.
std::pair<cudaDataType, cudaDataType> data_types(Format format) {
  if (format == kFp16) return {CUDA_R_16F, CUDA_C_16F};
  if (format == kBf16) return {CUDA_R_16BF, CUDA_C_16BF};
  if (format == kFp32) return {CUDA_R_32F, CUDA_C_32F};
  return {CUDA_R_64F, CUDA_C_64F};
}

}  // namespace

std::shared_ptr<FftPlan> FftPlan::get(const FftShape& shape, bool pin) {
  // Never destroyed: at exit, CUDA may be gone before it.
  static auto& cache = *new LruCache<FftShape, FftPlan>(kCachedPlans);
  return cache.get(shape, pin, [&] { return std::make_shared<FftPlan>(shape); });
}

FftPlan::FftPlan(FftShape shape) : inverse_(shape.inverse) {
  const auto [real, complex] = data_types(shape.format);
  check(cufftCreate(&handle_), "create a transform");
  cufftResult result = cufftSetAutoAllocation(handle_, 0);
  if (result == CUFFT_SUCCESS) {
    result = cufftXtMakePlanMany(handle_, static_cast<int>(shape.fft_sizes.size()),
                                 shape.fft_sizes.data(), nullptr, 1, 1, inverse_ ? complex : real,
                                 nullptr, 1, 1, inverse_ ? real : complex, shape.batch,
                                 &work_bytes_, complex);
  }
  if (result != CUFFT_SUCCESS) cufftDestroy(handle_);
  check(result, "plan a transform");
}

FftPlan::~FftPlan() { cufftDestroy(handle_); }

void FftPlan::run(void* input, void* output, void* work, cudaStream_t stream) {
  const std::scoped_lock lock(mutex_);
  check(cufftSetStream(handle_, stream), "set a transform's stream");
  check(cufftSetWorkArea(handle_, work), "set a transform's work area");
  check(cufftXtExec(handle_, input, output, inverse_ ? CUFFT_INVERSE : CUFFT_FORWARD),
        "run a transform");
}

}  // namespace halfwave::cuda

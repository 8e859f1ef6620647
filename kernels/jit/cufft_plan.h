// Real transforms by cuFFT, with plans kept from call to call.
#pragma once

#include <cufft.h>

#include <compare>
#include <memory>
#include <mutex>
#include <vector>

#include "kernels/core/format.h"
#include "kernels/jit/kernel.h"

namespace halfwave::cuda {

// `batch` contiguous, unnormalised transforms, out of place.
struct FftShape {
  int device = 0;
  Format format;
  std::vector<long long> fft_sizes;
  long long batch = 0;
  bool inverse = false;

  auto operator<=>(const FftShape&) const = default;
};

class FftPlan {
 public:
  // From a bounded cache. `pin` keeps the plan for good, as a captured graph needs.
  static std::shared_ptr<FftPlan> get(const FftShape& shape, bool pin);

  explicit FftPlan(FftShape shape);
  ~FftPlan();
  FftPlan(const FftPlan&) = delete;
  FftPlan& operator=(const FftPlan&) = delete;

  [[nodiscard]] int64_t work_bytes() const { return static_cast<int64_t>(work_bytes_); }

  // An inverse transform may overwrite its input.
  void run(void* input, void* output, void* work, cudaStream_t stream);

 private:
  cufftHandle handle_ = 0;
  size_t work_bytes_ = 0;
  bool inverse_;
  std::mutex mutex_;  // The stream and the work area are the plan's state.
};

}  // namespace halfwave::cuda

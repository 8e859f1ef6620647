// The direct engine: torch's own convolution.
#include <ATen/Context.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>

#include <mutex>
#include <optional>

#include "ops/src/engines/engine.h"
#include "ops/src/engines/placement.h"

namespace halfwave {
namespace {

at::Float32Precision setting(at::Float32Backend backend) {
  return at::globalContext().float32Precision(backend, at::Float32Op::CONV);
}

bool is_reduced(at::Float32Precision precision) {
  return precision == at::Float32Precision::TF32 || precision == at::Float32Precision::BF16;
}

// Turns off the reduced precision that cuDNN and oneDNN may use for fp32. torch has only a global
// switch for that, so the last of any overlapping scopes restores it.
class FullPrecisionScope {
 public:
  FullPrecisionScope() {
    const std::scoped_lock lock(mutex_);
    if (users_++ > 0) return;
    for (size_t i = 0; i < kBackends.size(); ++i) {
      before_[i] = setting(kBackends[i]);
      if (is_reduced(before_[i])) set(i, at::Float32Precision::IEEE);
    }
  }

  ~FullPrecisionScope() {
    const std::scoped_lock lock(mutex_);
    if (--users_ > 0) return;
    for (size_t i = 0; i < kBackends.size(); ++i) {
      if (!is_reduced(before_[i])) continue;
      // A value that came from the backend's own flag must go on following that flag.
      set(i, at::Float32Precision::NONE);
      if (setting(kBackends[i]) != before_[i]) set(i, before_[i]);
    }
  }

  FullPrecisionScope(const FullPrecisionScope&) = delete;
  FullPrecisionScope& operator=(const FullPrecisionScope&) = delete;

 private:
  static constexpr std::array kBackends{at::Float32Backend::CUDA, at::Float32Backend::MKLDNN};

  static void set(size_t backend, at::Float32Precision precision) {
    at::globalContext().setFloat32Precision(kBackends[backend], at::Float32Op::CONV, precision);
  }

  static inline std::mutex mutex_;
  static inline int users_ = 0;
  static inline std::array<at::Float32Precision, 2> before_{};
};

// torch pads both ends alike and with zeros. Any other padding is applied to the input first.
struct TorchCall {
  TorchCall(const Job& job, at::Tensor unpadded) : input(std::move(unpadded)) {
    if (job.plan.precision_named && job.plan.precision == kFp32) full_precision.emplace();
    int64_t dim = 2;
    for (const Axis& axis : job.problem.axes()) {
      const bool native = is_native(axis);
      if (!native) input = pad(input, dim, axis);
      stride.push_back(axis.stride);
      padding.push_back(native ? axis.before : 0);
      dilation.push_back(axis.dilation);
      ++dim;
    }
  }

  static bool is_native(const Axis& axis) {
    return !axis.repeats_samples() && axis.before == axis.after;
  }

  at::Tensor input;
  at::DimVector stride;
  at::DimVector padding;
  at::DimVector dilation;
  std::optional<FullPrecisionScope> full_precision;
};

}  // namespace

at::Tensor direct_forward(const Job& job, const ForwardTensors& tensors) {
  const TorchCall call(job, tensors.input);
  return at::convolution(call.input, tensors.weight, tensors.bias, call.stride, call.padding,
                         call.dilation, false, at::DimVector(job.problem.rank, 0),
                         job.problem.groups);
}

GradientList direct_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask) {
  const TorchCall call(job, tensors.input);
  const int64_t filters = tensors.weight.size(0);
  auto [input, weight, bias] =
      at::convolution_backward(tensors.grad_output, call.input, tensors.weight,
                               at::IntArrayRef(filters), call.stride, call.padding, call.dilation,
                               false, at::DimVector(job.problem.rank, 0), job.problem.groups, mask);
  for (int i = 0; mask[0] && i < job.problem.rank; ++i) {
    const Axis& axis = job.problem.axes()[i];
    if (!TorchCall::is_native(axis)) input = fold(input, 2 + i, axis);
  }
  return {input, weight, bias};
}

std::optional<Format> direct_operand_format(const Job& job) {
  const auto allowed =
      setting(job.device.gpu ? at::Float32Backend::CUDA : at::Float32Backend::MKLDNN);
  if (job.plan.precision != kFp32 || job.plan.precision_named || !is_reduced(allowed))
    return std::nullopt;
  constexpr Format kTf32{8, 10};
  return allowed == at::Float32Precision::TF32 ? kTf32 : kBf16;
}

}  // namespace halfwave

#include "ops/src/engines/stage_tensors.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include <tuple>

#include "kernels/lru_cache.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

constexpr int64_t kCacheBytes = int64_t{256} << 20;
constexpr int64_t kCacheEntries = 1024;

struct AxisTensors {
  std::vector<StageTensors> stages;

  template <class Visit>
  void for_each_tensor(Visit visit) const {
    for (const StageTensors& stage : stages) {
      for (const at::Tensor& tensor : {stage.matrix, stage.twiddle_real, stage.twiddle_cross}) {
        if (tensor.defined()) visit(tensor);
      }
    }
  }

  [[nodiscard]] int64_t cost() const {
    int64_t bytes = kCacheBytes / kCacheEntries;
    for_each_tensor([&](const at::Tensor& tensor) { bytes += tensor.numel() * tensor.itemsize(); });
    return bytes;
  }
};

StageTensors make_stage(const Axis& axis, const AxisPlan& axis_plan, Role role, int stage,
                        Format format, const at::TensorOptions& options) {
  const auto place = [&](const at::Tensor& tensor) {
    return tensor.contiguous().to(options, /*non_blocking=*/false, /*copy=*/true);
  };
  StageTensors tensors;
  tensors.matrix = place(to_tensor(rounded(stage_matrix(axis, axis_plan, role, stage), format)));
  if (stage + 1 == axis_plan.stages) return tensors;

  std::vector<std::complex<double>> twiddles = stage_twiddles(axis_plan, stage);
  const int64_t radix = axis_plan.radices[stage];
  const at::Tensor parts =
      at::from_blob(twiddles.data(), {radix, 1, std::ssize(twiddles) / radix, 2}, at::kDouble);
  const at::Tensor imaginary = parts.narrow(3, 1, 1);
  tensors.twiddle_real = place(parts.narrow(3, 0, 1));
  tensors.twiddle_cross = place(at::cat({imaginary.neg(), imaginary}, 1));
  return tensors;
}

}  // namespace

at::Tensor to_tensor(const Matrix& matrix) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): from_blob has no read-only form.
  auto* values = const_cast<double*>(matrix.values.data());
  return at::from_blob(values, {matrix.rows, matrix.columns}, at::kDouble).clone();
}

std::vector<StageTensors> stage_tensors(const Axis& axis, const AxisPlan& axis_plan, Role role,
                                        const Plan& plan, at::Device device) {
  using Key = std::tuple<Axis, AxisPlan, Role, Format, Format, at::DeviceType, at::DeviceIndex>;
  // Never destroyed: at exit, the GPU's allocator may be gone before it.
  static auto& cache = *new LruCache<Key, AxisTensors>(kCacheBytes);

  const Format format = role == Role::kTaps ? kFp64 : plan.precision;
  // A long axis's matrices do not depend on where its samples lie.
  const Key key{axis_plan.stages == 1 ? axis : Axis{},
                axis_plan,
                role,
                format,
                plan.sums,
                device.type(),
                device.index()};
  const bool on_gpu = gpu::serves(device);
  const auto tensors = cache.get(key, on_gpu && gpu::capturing(device), [&] {
    const c10::InferenceMode usable_in_any_mode(false);
    auto made = std::make_shared<AxisTensors>();
    for (int stage = 0; stage < axis_plan.stages; ++stage) {
      made->stages.push_back(make_stage(axis, axis_plan, role, stage, format,
                                        at::device(device).dtype(dtype_of(plan.sums))));
    }
    return made;
  });
  if (on_gpu) tensors->for_each_tensor(gpu::keep_for_stream);
  return tensors->stages;
}

}  // namespace halfwave

#include "ops/src/engines/spectral/engine.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>

#include <tuple>

#include "ops/src/engines/common/lasting.h"
#include "ops/src/engines/common/numerics.h"
#include "ops/src/formats.h"

namespace halfwave {
namespace {

StageTensors make_stage(const Axis& axis, const AxisPlan& axis_plan, Role role, int stage,
                        Format format, at::ScalarType dtype) {
  const auto place = [&](const at::Tensor& tensor) {
    return tensor.contiguous().to(dtype, /*non_blocking=*/false, /*copy=*/true);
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

std::vector<StageTensors> stage_tensors(const Axis& axis, const AxisPlan& axis_plan, Role role,
                                        const Job& job, at::Device device) {
  static auto& cache = *new TableCache<std::tuple<Axis, AxisPlan, Role, Format, Format>>;
  const Format format = role == Role::kTaps ? kFp64 : job.precision;
  // A long axis's matrices do not depend on where its samples lie.
  const std::vector<at::Tensor> tables = cache.get(
      {axis_plan.stages == 1 ? axis : Axis{}, axis_plan, role, format, job.sums()}, device, [&] {
        std::vector<at::Tensor> made;
        for (int stage = 0; stage < axis_plan.stages; ++stage) {
          const auto [matrix, real, cross] =
              make_stage(axis, axis_plan, role, stage, format, dtype_of(job.sums()));
          made.insert(made.end(), {matrix, real, cross});
        }
        return made;
      });
  std::vector<StageTensors> stages;
  for (size_t i = 0; i < tables.size(); i += 3)
    stages.push_back({tables[i], tables[i + 1], tables[i + 2]});
  return stages;
}

}  // namespace halfwave

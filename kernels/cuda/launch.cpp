#include "kernels/cuda/launch.h"

#include <type_traits>

#include "kernels/cuda/kernel_table.h"
#include "kernels/plan/plane_source.h"

namespace halfwave::cuda {

void launch_plane(const PlaneLaunch& launch, const PlaneArguments& arguments, Queue queue) {
  static KernelTable<std::pair<int, PlaneKernel>> kernels;
  const PlaneShape& shape = launch.kernel.shape;
  const Kernel& kernel = kernels.get({queue.device, launch.kernel}, [&] {
    return Kernel(plane_source(launch.kernel), queue.device, shape.threads(), shape.shared_bytes());
  });
  kernel.launch(launch.blocks, &arguments, queue.stream);
}

template <class Real>
std::string round_source() {
  return std::string("using Real = ") + (std::is_same_v<Real, float> ? "float" : "double") + R"(;
#include "kernels/cuda/device/round_kernel.cuh"
extern "C" __global__ void halfwave_kernel(halfwave::RoundArguments<Real> arguments) {
  halfwave::round_values(arguments);
})";
}

template <class Real>
void round_to(const Real* values, Real* rounded, int64_t count, Format format, Queue queue) {
  static KernelTable<int> kernels;
  const Kernel& kernel = kernels.get(
      queue.device, [&] { return Kernel(round_source<Real>(), queue.device, kRoundThreads, 0); });
  const RoundArguments<Real> arguments{values, rounded, count, format.rounding<Real>()};
  kernel.launch(divide_up(count, kRoundThreads * kRoundValuesPerThread), &arguments, queue.stream);
}

template std::string round_source<float>();
template std::string round_source<double>();
template void round_to(const float*, float*, int64_t, Format, Queue);
template void round_to(const double*, double*, int64_t, Format, Queue);

}  // namespace halfwave::cuda

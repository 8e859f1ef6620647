#include "kernels/jit/launch.h"

#include <tuple>

#include "kernels/jit/kernel_table.h"
#include "kernels/plane/launch.h"
#include "kernels/plane/memory.h"

namespace halfwave::cuda {

const Kernel& load(const KernelCall& call, int device) {
  static KernelTable<std::tuple<int, std::string_view, std::vector<int>>> kernels;
  return kernels.get({device, call.family, call.variant}, [&] {
    return Kernel(call.source(), device, call.threads, call.shared_bytes, call.starts_early);
  });
}

void launch(const KernelCall& call, const void* argument, Queue queue) {
  load(call, queue.device).launch(call.blocks, argument, queue.stream);
}

void launch_plane(const PlaneLaunch& launch, const PlaneArguments& arguments, Queue queue) {
  static KernelTable<std::tuple<int, std::array<Axis, 2>, std::vector<int>>> kernels;
  const PlaneKernel& planned = launch.kernel;
  const Kernel& kernel = kernels.get({queue.device, planned.axes, planned.shape_fields()}, [&] {
    return Kernel(plane_source(planned), queue.device, planned.shape.threads(),
                  PlaneMemory(planned.shape).bytes, planned.shape.starts_early());
  });
  kernel.launch(launch.blocks(), &arguments, queue.stream);
}

void sum_slices(const SumArguments& arguments, Queue queue) {
  static KernelTable<int> kernels;
  const Kernel& kernel = kernels.get(queue.device, [&] {
    return Kernel(sum_source(), queue.device, SumArguments::kThreads, 0, /*starts_early=*/true);
  });
  kernel.launch(divide_up<int64_t>(arguments.count, SumArguments::kBlockValues), &arguments,
                queue.stream);
}

}  // namespace halfwave::cuda

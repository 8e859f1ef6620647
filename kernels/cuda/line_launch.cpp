#include "kernels/cuda/line_launch.h"

#include "kernels/cuda/kernel_table.h"

namespace halfwave::cuda {

void launch_line(const LineLaunch& launch, Queue queue) {
  static KernelTable<std::pair<int, std::vector<int>>> kernels;
  const LineKernel& planned = launch.kernel;
  const Kernel& kernel = kernels.get({queue.device, planned.fields()}, [&] {
    return Kernel(planned.source(), queue.device, planned.threads(), planned.shared_bytes());
  });
  kernel.launch(launch.blocks, &launch.arguments, queue.stream);
}

}  // namespace halfwave::cuda

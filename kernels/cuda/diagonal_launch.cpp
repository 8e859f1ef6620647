#include "kernels/cuda/diagonal_launch.h"

#include <tuple>

#include "kernels/cuda/kernel_table.h"
#include "kernels/plan/diagonal_source.h"

namespace halfwave::cuda {

void launch_diagonal(DiagonalShape shape, const DiagonalArguments& arguments, Queue queue) {
  static KernelTable<std::tuple<int, int, Scalar>> kernels;
  const Kernel& kernel = kernels.get({queue.device, shape.size, shape.result}, [&] {
    return Kernel(diagonal_source(shape), queue.device, shape.threads(), shape.shared_bytes());
  });
  kernel.launch(int64_t{arguments.filters} * arguments.blocks_a_filter(shape), &arguments,
                queue.stream);
}

}  // namespace halfwave::cuda

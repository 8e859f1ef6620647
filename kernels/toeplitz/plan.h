// Plans depthwise direct sums on tensor cores.
#pragma once

#include "kernels/core/planning/describe.h"
#include "kernels/core/repair.h"
#include "kernels/toeplitz/shape.h"

namespace halfwave::toeplitz {

// The most elements from one row of a plane to the next. The bytes between a tile's rows are then
// an int, under any dilation.
inline constexpr int64_t kLongestRow = (int64_t{1} << 23) - 1;
inline constexpr int kLargestCompact = 16;  // Rows or columns of a compact plane.

struct Plan {
  PerResult<ToeplitzTiles> tiles;
};

Supported<Plan> plan(const Job& job);
PerResult<double> cost(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
int64_t workspace(const Job& job, const Plan& plan);
inline AxisPlans fft_sizes(const Plan& /*plan*/, Role /*made*/) { return {}; }

// Why the kernels cannot serve the problem, or nothing if they can.
std::string_view unsupported_reason(const Problem& problem, const Device& device);

// One launch. It makes only what is flagged, if the sum has flags.
struct Launch {
  Launch(const SumTask& task, Role made, ToeplitzTiles tiles, const Device& device,
         void* grad_bias = nullptr);

  [[nodiscard]] bool fits(const Device& device) const;
  [[nodiscard]] int64_t blocks() const;
  [[nodiscard]] KernelCall call() const;
  // The floats that `arguments.parts` must point to, if any.
  [[nodiscard]] int64_t gradient_parts() const;

  ToeplitzShape shape;
  ToeplitzArguments arguments;
  int resident_blocks = 1;  // On a multiprocessor.

 private:
  [[nodiscard]] int64_t all_gradients() const;  // Of the taps and the biases.
  [[nodiscard]] int items() const;
  [[nodiscard]] Position extent(bool of_taps) const;
  void cut_into_tiles(bool may_realign);
  void map_tensors(const Device& device);
  [[nodiscard]] CopiedRegion copy_of(const SumTensor& tensor, int columns, bool may_realign) const;
  void place_bands(Position taps);
  void place_window(Position sizes);
  void fill_multiprocessor(const Device& device);
  void share_out(const Device& device);
};

// That of a sum which has its flags, if these kernels serve it.
std::optional<Launch> repair_launch(const Job& job, Role made, const SumTask& task);

}  // namespace halfwave::toeplitz

// From a problem and its tensors to the check of one result, and the sum that repairs it.
#pragma once

#include <array>

#include "kernels/core/kernel_call.h"
#include "kernels/core/noise.h"
#include "kernels/core/request.h"
#include "kernels/core/tensor_view.h"
#include "kernels/core/tiling.h"

namespace halfwave {

HALFWAVE_MEMBERS(SumFormat, source, filters, result, plain, source_gate, filter_gate, result_gate,
                 second_result, power)

// The three tensors of a convolution, by Role. One of them is the result.
struct SumOperands {
  PerResult<TensorView> values{};
  PerResult<TensorView> gates{};
  TensorView second_result{};
  TensorView second_gate{};
  const void* bias = nullptr;
};

struct SumTask {
  DirectSum sum;
  SumFormat format;
  bool may_use_tensor_cores = true;  // They cut their sums short, and so have a wider error bound.
};

// It has no flags yet.
SumTask direct_sum(const Problem& problem, Role made, const SumOperands& operands);

// The most neighbours in a row, in up to 16 bytes, that are aligned and all inside or all outside.
int widest_vector(const SumTensor& tensor, Scalar element, int columns);

// How an engine cuts one result into tiles, and how large their noise is.
struct NoiseModel {
  std::array<TileAxis, kMaxRank> axes{};  // Depth, rows and columns.
  Margins margins{};
};

// For transforms of so many points. For `sees_peaks`, see kPeakWeight.
Margins margins_of(const Job& job, Role made, double points, bool sees_peaks = false);

NoiseModel noise_model(const Job& job, const Tiling& tiling, Role made);

// Its levels and its memory are still to be given.
Check check_of(const SumTask& task, Role made, const NoiseModel& model, bool may_mask);

// What a check writes: the filters' traits, a GPU's list of flags, and the flags. In bytes.
struct CheckMemory {
  CheckMemory(const DirectSum& sum, Role made, bool gpu);

  void give(Check& check, std::byte* memory) const;

  Role made;
  int64_t channels;
  int64_t blocks;  // In a channel.
  int64_t list_start;
  int64_t flags_start;
  int64_t total;
};

}  // namespace halfwave

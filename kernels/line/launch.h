// Turns one pass of a planned line convolution into launches.
#pragma once

#include <cstdint>

#include "kernels/core/kernel_call.h"
#include "kernels/core/tensor_view.h"
#include "kernels/line/plan.h"

namespace halfwave {

// Lines [items, channels, length], whose samples lie at most kLongestSampleStride apart.
struct LineTensor {
  TensorView values{};
  // These have the same type and sizes. Samples are multiplied by the gate's as they are read or
  // written, and a result is written to the second output too, under the second gate.
  TensorView gate{};
  TensorView second_output{};
  TensorView second_gate{};
};

// Forward and input gradient are one computation: both filter a `source` into a `result`.
struct LineTensors {
  LineTensor source{};
  LineTensor result{};  // The input's gradient includes the padding, if `folds_line`.
  LineTensor input{};
  LineTensor taps{};
  LineTensor grad_taps{};      // With an item for each slice, which the caller sums.
  LineTensor output{};         // The forward pass's, if wanted, where a pass `remakes_output`.
  const void* bias = nullptr;  // Contiguous, in the result's type.
  void* workspace = nullptr;   // Aligned to 16 bytes.
  // conv1d correlates, so its last tap meets the latest sample. long_conv's first one does.
  bool reversed_taps = true;
  // For a job that is checked. It cannot make `output`, which would have none.
  LineLevels<Levels<float>> levels{};
  LineLevels<TapsLevels<float>> taps_levels{};
};

struct LineGoal {
  bool backward = false;
  bool result = true;
  bool grad_taps = false;
};

// Whether a backward pass has in memory all the spectra that the forward pass needs.
inline bool remakes_output(const line::Plan& plan, LineGoal goal) {
  return plan.staged() && plan.step == 0 && goal.result && goal.grad_taps;
}

class LineSchedule {
 public:
  // It takes as many channels at a time as `workspace_limit` allows, but at least one.
  LineSchedule(const Problem& problem, const line::Plan& plan, LineGoal goal, const Device& device,
               int64_t workspace_limit);

  // The most items, at least one, for which a channel of any pass stays under the limit.
  static int64_t most_items(const Problem& problem, const line::Plan& plan,
                            int64_t workspace_limit);

  [[nodiscard]] int slices() const { return slices_; }
  [[nodiscard]] bool is_lone() const { return plan_.lone && goal_.result && goal_.grad_taps; }
  // The levels of the taps' gradient that a channel has.
  [[nodiscard]] int terms() const { return items_ + (is_lone() ? 0 : slices_); }
  [[nodiscard]] int64_t chunk_channels() const { return chunk_channels_; }
  [[nodiscard]] int64_t workspace_bytes() const;

  void run(const LineTensors& tensors, const Launcher& launch) const;

 private:
  class Chunk;

  static constexpr int kMostSegments = 32;  // A warp reads a line's peaks at once.

  // One line's spectra, the exponents of each pass's rows, and its peaks.
  static int64_t line_bytes(const line::Plan& plan);
  // Of the blocks that the card holds at once, those that each row gets.
  [[nodiscard]] int64_t row_room(int blocks_per_multiprocessor, int rows, int cluster) const;
  [[nodiscard]] LineShape plain_shape() const;
  [[nodiscard]] int64_t lines_per_channel() const;
  [[nodiscard]] int choose_slices(const LineShape& shape, int64_t channels, int64_t most) const;

  Problem problem_;
  line::Plan plan_;
  LineGoal goal_;
  Device device_;
  int tiles_;
  int items_;
  int slices_ = 1;
  int64_t chunk_channels_;
};

// All take LineArguments. Problems of one size class give equal variants.
KernelCall line_call(const LineShape& shape, int64_t blocks);
KernelCall line_call(const LinePeaksShape& shape, int64_t blocks);
KernelCall line_call(const LinePassShape& shape, int64_t blocks);
KernelCall line_levels_call(int64_t blocks);

// Tells a line kernel how to read or write a tensor.
struct LineOperand {
  LineFormat format;
  Lines lines;
  int items = 0;
  // Of spectra: room for the exponents after the first of two passes, and for the lines' peaks.
  int* first_exponents = nullptr;
  Word* peaks = nullptr;
};

struct LineAccess {
  const Axis& axis;
  const line::Plan& plan;
  Role role;
  bool backward;
  bool is_result;
  bool reversed;
};

// The lines of one launch.
struct LineRange {
  int items;
  int64_t first_channel;
  int channels;
};

LineOperand describe_lines(const LineTensor& tensor, const LineAccess& access, LineRange range);

}  // namespace halfwave

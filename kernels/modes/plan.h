// The transforms between real planes or lines and their lowest modes, on tensor cores.
#pragma once

#include <optional>
#include <vector>

#include "kernels/core/device.h"
#include "kernels/core/kernel_call.h"
#include "kernels/modes/shape.h"

namespace halfwave::modes {

// The last axis keeps the frequencies from 0 on, and the other those from -(down_modes / 2) on.
struct Truncation {
  int64_t height = 0;  // 0 for a line.
  int64_t length = 1;
  int64_t down_modes = 1;
  int64_t across_modes = 1;

  // Of the rows that share the last axis's table.
  [[nodiscard]] int64_t width() const;
  [[nodiscard]] int64_t rows() const { return height > 0 ? height : divide_up(length, width()); }

  auto operator<=>(const Truncation&) const = default;
};

struct Task {
  Truncation truncation;
  Scalar data = Scalar::kBf16;
  Scalar operand = Scalar::kFp16;
  bool inverse = false;
  bool aligned = false;  // Every row starts and ends at a multiple of kRun samples.

  auto operator<=>(const Task&) const = default;
};

// Whether the kernels take so many modes, both ways.
bool is_supported(const Truncation& truncation, Scalar operand, const Device& device);

inline constexpr int64_t kMostPlanes = 1 << 24;  // In one launch.

class Launch {
 public:
  Launch(const Task& task, int64_t planes, const Device& device);

  [[nodiscard]] std::vector<Word> tables() const;
  [[nodiscard]] KernelCall call() const;

  // The caller gives the tensors, the tables and the gains.
  ModesArguments arguments;

 private:
  void shape_analysis();
  void shape_synthesis();
  void share_tiles(const Device& device);
  [[nodiscard]] std::vector<Word> across_table() const;
  [[nodiscard]] std::vector<Word> down_table() const;

  Task task_;
  ModesShape shape_;
  int shared_bytes_;
};

// It chooses the tiles.
void launch_mix(MixArguments arguments, bool conjugates_first, bool conjugates_second,
                const Launcher& launch);

}  // namespace halfwave::modes

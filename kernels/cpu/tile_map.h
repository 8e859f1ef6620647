// Where the samples of a tile lie: in their tensor, and in the buffers of the transform.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/cpu/fft_table.h"
#include "kernels/cpu/levels.h"
#include "kernels/cpu/tensor.h"

namespace halfwave::cpu {

inline constexpr int kMostLanes = 16;
inline constexpr int64_t kNowhere = -1;

// One axis of the windows of one role.
struct AxisMap {
  Window window;
  int tiles = 1;
  Placement placement{0, 1, 1};  // Among the FFT's points.
  int64_t size = 1;              // Of the tensor.
  // The padding that repeats its samples.
  int64_t before = 0;
  int64_t after = 0;
  PaddingMode mode = PaddingMode::kZeros;
  // For each point of a row's or the depth's FFT, where a partial transform holds it.
  std::vector<int64_t> offsets;

  // The sample at a position, which is kNowhere if it is zero.
  [[nodiscard]] int64_t sample(int64_t position) const {
    if (position < -before || position >= size + after) return kNowhere;
    return repeated_sample(mode, position, size);
  }
  // How many of a window's samples lie before a position.
  [[nodiscard]] int64_t count_before(int64_t start, int64_t position) const {
    if (position <= start) return 0;
    const int64_t count =
        window.pitch == 1 ? position - start : divide_up(position - start, window.pitch);
    return count < window.count ? count : window.count;
  }
};

struct WindowMap {
  std::array<AxisMap, kMaxRank> axes;
  int64_t row_block_rows = 1;
  // In real vectors from a row block's first row: each of its samples, and the zeros of that row.
  std::vector<int32_t> slots;
  std::vector<int32_t> zero_slots;
};

struct TileMap {
  TileMap(const Problem& problem, const CpuPass& pass);

  // Those of the input's gradient lie on a padded tensor, if padding repeats samples.
  [[nodiscard]] const WindowMap& windows(Role role, bool written) const {
    return role == Role::kInput && written ? padded_input : by_role[static_cast<size_t>(role)];
  }

  CpuTile tile;
  bool along_lanes;
  float normaliser;  // Undoes the gain of a transform and its inverse.
  std::array<std::shared_ptr<const FftTable>, kMaxRank> tables;
  std::array<WindowMap, 3> by_role;
  WindowMap padded_input;
};

// A tensor, and the powers of two that its values are multiplied by as they are read or written.
struct Operand : TensorView {
  Role role = Role::kInput;
  bool written = false;
  const int* exponents = nullptr;  // [items, groups], or for filters [groups]. Null for zeros.
  const float* bias = nullptr;
  NormTable norms{};  // Where its tiles' are to be noted, if anywhere.
};

// A window of an operand for each lane of a vector.
class Bundle {
 public:
  struct Lane {
    std::byte* plane;  // Null in a lane that is not used.
    PerAxis start;
    TileNorms* norms;
  };

  Bundle(const TileMap& map, const Operand& operand, int64_t groups);

  // Fills `count` lanes from `lane` on, with one tile of several planes.
  struct Planes {
    int64_t item = 0;
    int64_t channel = 0;
    int64_t group = 0;
  };
  void add(int lane, int count, Planes first, Planes step, int64_t tile = 0);

  // Whether the lanes' samples are neighbours in memory.
  [[nodiscard]] bool has_pixels() const { return alike > 1 && pitch == 1; }

  const Operand& operand;
  const WindowMap& windows;
  std::array<Lane, kMostLanes> lanes{};
  // If not zero, just so many lanes are used, with one tile of planes that lie `pitch` apart.
  int alike = 0;
  int64_t pitch = 0;
  // A value is multiplied by both scales, since one cannot reach all exponents, and gets the bias.
  std::array<float, kMostLanes> scale;
  std::array<float, kMostLanes> rescale;
  std::array<float, kMostLanes> bias{};

 private:
  int64_t groups_;
  float normaliser_;
};

}  // namespace halfwave::cpu

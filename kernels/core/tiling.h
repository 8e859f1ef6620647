// Overlap-save: cuts a large depthwise problem into equal small ones.
//
// The forward pass gives each tile some outputs, and a window of all the inputs that they need. The
// backward pass gives it some inputs, and a window of all the outputs that they reach. So every
// sample of a result belongs to one tile, and the filter's gradient is the sum of the tiles'.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/core/planning/fft_sizes.h"
#include "kernels/core/problem.h"
#include "kernels/core/window.h"

namespace halfwave {

struct Cut {
  int outputs = 1;  // That a tile advances by.
  bool backward = false;
  // A tile takes every dilation-th input, and so sees an undilated filter. Where stride and
  // dilation share a factor, the inputs that no output uses are then in no tile.
  bool interleaved = false;
  int alignment = 1;  // Of where the overlapping windows start and end, if not interleaved.
};

struct AxisTiles {
  // The convolution inside a tile. Unless the axis is whole, its padding is zeros, and is negative
  // where a window has samples to spare.
  Axis tile;
  Window input;
  Window output;
  int count = 1;
  // A whole axis is its own tile, padding and all. On a cut one, a padding mode that repeats
  // samples is applied as the window is read, and the input's gradient is made for the padded input
  // and folded afterwards.
  bool whole = true;
  Cut cut{};  // That made these tiles. It gives the same ones on an axis of any size.

  [[nodiscard]] const Window& window(Role role) const {
    return role == Role::kInput ? input : output;
  }
};

AxisTiles whole_axis(const Axis& axis);
AxisTiles cut_axis(const Axis& axis, Cut cut);

// How one pass is cut. A volume's first axis is not transformed: it has an FFT size of 1 and no
// stages, and the products of its planes' spectra are summed directly.
struct Tiling {
  std::array<AxisTiles, kMaxRank> axes{};
  AxisPlans fft_sizes{};

  [[nodiscard]] int64_t count() const {
    return int64_t{axes[0].count} * axes[1].count * axes[2].count;
  }
};

// Each result has its own tiles: the output forward ones, and the two gradients backward ones.
struct Tilings {
  std::array<Tiling, 3> by_role{};
  bool joint_gradients = false;  // One launch makes both, on the same tiles.

  Tiling& making(Role role) { return by_role[static_cast<size_t>(role)]; }
  [[nodiscard]] const Tiling& making(Role role) const { return by_role[static_cast<size_t>(role)]; }
  // Whether every axis is whole, at the same FFT size for all three results.
  [[nodiscard]] bool uncut() const;
};

// One tile, which is the whole problem.
Tilings whole_tilings(const Problem& problem, const AxisPlans& sizes);

// Whether the input's gradient is made with the padding of some cut axis, to be folded afterwards.
bool folds_gradient(const Problem& problem, const Tiling& tiling);

// Each tile of each item is an item.
Problem tile_problem(const Problem& problem, const Tiling& tiling);

}  // namespace halfwave

// What the host and the device agree on, for the lowest modes of real planes. Compiled for both.
//
// A truncated DFT is two thin matrix products, `down plane across`, at any size. A line is cut into
// rows that share one table, and each row's modes are turned by the phase of its start. A row that
// is not aligned is read from the aligned address before it, and that is just another phase.
#pragma once

#include "kernels/core/scalar.h"

namespace halfwave::modes {

inline constexpr int kThreads = 128;
inline constexpr int kTileRows = 16;
inline constexpr int kRun = 8;          // The neighbours that a lane moves at once.
inline constexpr int kChunk = 32;       // The columns that four lanes move.
inline constexpr int kAcrossModes = 4;  // In one block of a table.
inline constexpr int kDownModes = 8;

struct ModesShape {
  Scalar data = Scalar::kBf16;
  Scalar operand = Scalar::kFp16;
  // The blocks of modes that a warp has. A line has none down.
  int across = 1;
  int down = 0;
  int chunks = 1;  // That a warp loads at once.
  bool aligned = false;

  [[nodiscard]] constexpr bool line() const { return down == 0; }
  [[nodiscard]] constexpr bool modes_in_registers() const { return across * down <= 24; }
};

struct ModesArguments {
  void* samples = nullptr;
  float* modes = nullptr;  // [parts, planes, down, across] of complex numbers. Parts are summed.
  const Word* across_table = nullptr;
  const Word* down_table = nullptr;
  const float* bias = nullptr;
  int channels = 1;

  long long planes = 0;
  int plane_size = 0;
  int width = 0;   // Of a row.
  int period = 0;  // Of the last axis.
  int down_modes = 1;
  int across_modes = 1;
  int chunks = 0;  // In a row of the table.
  int tiles = 0;   // Of rows, in a plane.

  // A warp takes some of one plane's tiles, and going forward also some of its modes.
  int parts = 1;
  int down_shares = 1;
  int across_shares = 1;

  int top = 0;  // A peak is scaled into [2^top, 2^(top + 1)).
  float gain = 1;
  float doubled = 1;  // Multiplies the modes that stand for two.
};

}  // namespace halfwave::modes

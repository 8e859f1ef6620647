// What the host and the device agree on, for the lowest modes of real planes. Compiled for both.
//
// A truncated DFT is two thin matrix products, `down plane across`, at any size. A line is cut into
// rows that share one table, and each row's modes are turned by the phase of its start. A row that
// is not aligned is read from the aligned address before it, and that is just another phase.
#pragma once

#include "kernels/core/scalar.h"

namespace halfwave::modes {

inline constexpr int kTileRows = 16;
inline constexpr int kRun = 8;          // The neighbours that a lane moves at once.
inline constexpr int kChunk = 32;       // The columns that four lanes move.
inline constexpr int kAcrossModes = 4;  // In one block of a table.
inline constexpr int kDownModes = 8;
inline constexpr int kSectorBytes = 32;

struct ModesShape {
  Scalar data = Scalar::kBf16;
  Scalar operand = Scalar::kFp16;
  // The blocks of modes that a warp has. A line has none down.
  int across = 1;
  int down = 0;
  bool aligned = false;
  int warps = 1;
  // Going forward, a warp has so many batches on their way, each of so many chunks.
  int batches = 0;
  int chunks = 1;
  // A hit in L1 waits for the misses before it, so tables are read from there only if they must be.
  bool shared_tables = false;

  [[nodiscard]] constexpr bool line() const { return down == 0; }
  [[nodiscard]] constexpr int parts() const { return operand == Scalar::kSplit ? 2 : 1; }
  [[nodiscard]] constexpr bool modes_in_registers() const { return across * down * parts() <= 24; }
  [[nodiscard]] constexpr int batch_words() const {
    return chunks * kTileRows * kChunk * scalar_bytes(data) / 4;
  }
  // Of shared memory, for its batches or for its modes.
  [[nodiscard]] constexpr int warp_words() const {
    if (batches > 0) return batches * batch_words();
    return modes_in_registers() ? 0 : across * down * parts() * 64;
  }
};

struct ModesArguments {
  void* samples = nullptr;
  float* modes = nullptr;  // [parts, planes, down, across] of complex numbers. Parts are summed.
  const Word* tables = nullptr;  // The one across, and then the one down.
  int across_words = 0;
  int table_words = 0;
  const float* bias = nullptr;
  Divisor channels{};

  int planes = 0;
  int plane_size = 0;
  int width = 0;                // Of a row.
  int period = 0;               // Of the last axis.
  unsigned long long step = 0;  // 2^64 over the period.
  int down_modes = 1;
  int across_modes = 1;
  int chunks = 0;  // In a row of the table.
  int tiles = 0;   // Of rows, in a plane.

  // A job is some of one plane's tiles, and going forward also some of its modes.
  Divisor parts{};
  Divisor down_shares{};
  Divisor across_shares{};
  int part_tiles = 0;
  int grid = 0;

  int top = 0;  // A peak is scaled into [2^top, 2^(top + 1)).
  float gain = 1;
  float doubled = 1;  // Multiplies the modes that stand for two.
};

// [outers, groups, terms, modes] times [terms, groups, inners, modes or 1], in complex fp32.
struct MixShape {
  int outers = 1;  // Of a thread, as are the inners.
  int inners = 1;
  int vector = 1;  // Modes that one copy moves.
  bool conjugates[2] = {};

  static constexpr int kModes = 8;
  static constexpr int kSide = 4;  // A block has so many teams along the outers, and the inners.
  static constexpr int kThreads = kModes * kSide * kSide;
  static constexpr int kStepTerms = 4;
  static constexpr int kSteps = 5;  // That are in shared memory, or on their way.

  [[nodiscard]] constexpr int planes() const { return kSide * (outers + inners); }
  [[nodiscard]] constexpr int step_words() const { return kStepTerms * planes() * kModes * 2; }
};

// Strides count complex numbers.
struct MixFactor {
  const float* data = nullptr;
  long long own = 0;
  long long group = 0;
  long long term = 0;
  int mode = 1;
  int count = 0;
};

struct MixArguments {
  MixFactor first;
  MixFactor second;
  float* result = nullptr;  // Contiguous.
  int groups = 1;
  int terms = 0;
  int modes = 0;
  // The blocks along each.
  Divisor outer_tiles{};
  Divisor inner_tiles{};
  Divisor mode_tiles{};
};

}  // namespace halfwave::modes

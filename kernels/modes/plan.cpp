#include "kernels/modes/plan.h"

#include <algorithm>
#include <bit>

#include "kernels/core/tables.h"

namespace halfwave::modes {

HALFWAVE_MEMBERS(ModesShape, data, operand, across, down, chunks, aligned)

namespace {

// In blocks.
constexpr int kMostAcross = 32;
constexpr int kMostModes = 96;
constexpr int kMostSums = 24;  // That a warp's registers hold beside its samples.

int narrow(int64_t count) { return static_cast<int>(count); }
int log2_above(int64_t count) { return static_cast<int>(std::bit_width<uint64_t>(count - 1)); }

// The column of a chunk that a fragment has in this place, when each lane has a run of neighbours.
int permuted(int column) { return kRun * (column % 8 / 2) + 2 * (column / 8) + column % 2; }

// The real or the imaginary part of exp(-2 pi i mode position / period).
double wave(int64_t mode, int64_t position, int64_t period, bool imaginary) {
  const std::complex<double> root = root_of_unity(mode * position, period);
  return imaginary ? root.imag() : root.real();
}

}  // namespace

// A line should fill a tile. Wider rows would take fewer phases, but their table more of the cache.
int64_t Truncation::width() const {
  constexpr int64_t kWidest = 256;
  if (height > 0) return length;
  return round_up(divide_up(length, kTileRows * divide_up(length, kTileRows * kWidest)), kChunk);
}

bool is_supported(const Truncation& truncation, const Device& device) {
  const auto [height, length, down_modes, across_modes] = truncation;
  const int64_t across = divide_up(across_modes, kAcrossModes);
  return device.has_tensor_cores() && truncation.width() <= 4096 && height <= 1 << 16 &&
         length <= 1 << 30 && across <= (height > 0 ? kMostAcross / 2 : kMostAcross) &&
         across * divide_up(down_modes, kDownModes) <= kMostModes;
}

Launch::Launch(const Task& task, int64_t planes, const Device& device) : task_(task) {
  const Truncation& truncation = task.truncation;
  const bool line = truncation.height == 0;
  arguments = {
      .planes = planes,
      .plane_size = narrow(truncation.length * (line ? 1 : truncation.height)),
      .width = narrow(truncation.width()),
      .period = narrow(truncation.length),
      .down_modes = narrow(truncation.down_modes),
      .across_modes = narrow(truncation.across_modes),
      .chunks = divide_up(narrow(truncation.width()) + (task.aligned ? 0 : kRun - 1), kChunk),
      .tiles = divide_up(narrow(truncation.rows()), kTileRows)};
  shape_ = {task.data,
            task.operand,
            divide_up(arguments.across_modes, kAcrossModes),
            line ? 0 : divide_up(arguments.down_modes, kDownModes),
            1,
            task.aligned};
  // Returns the number of even shares, and leaves their size.
  const auto share = [](int& count, int most) {
    const int shares = divide_up(count, most);
    count = divide_up(count, shares);
    return shares;
  };
  if (task.inverse) {
    arguments.top = 13 - log2_above(truncation.down_modes);
  } else {
    arguments.top = 14 - log2_above(truncation.width());
    arguments.across_shares = share(shape_.across, line ? 16 : 9);
    if (!line) arguments.down_shares = share(shape_.down, kMostSums / shape_.across);
    shape_.chunks = arguments.chunks;
    const bool crowded = shape_.across * (shape_.down + 1) > 15;
    const int most = (crowded ? 4 : 8) / scalar_bytes(task.data);
    arguments.chunks = share(shape_.chunks, most) * shape_.chunks;
  }
  const int64_t warps = planes * arguments.across_shares * arguments.down_shares;
  int tiles = arguments.tiles;
  const int64_t wanted = int64_t{task.inverse ? 24 : 12} * device.multiprocessors;
  arguments.parts = share(tiles, narrow(std::max<int64_t>(tiles * warps / wanted, 1)));
}

std::vector<Word> Launch::across_table() const {
  const int size = 8 * shape_.across;  // A real and an imaginary part for each mode.
  const auto entry = [&](int part, int column) {
    return wave(part / 2, column, arguments.period, part % 2 == 1);
  };
  if (task_.inverse) {
    return fragments(arguments.chunks * kChunk, size, 8, task_.operand, [&](int row, int part) {
      return entry(part, row / kChunk * kChunk + permuted(row % kChunk));
    });
  }
  return fragments(arguments.across_shares * arguments.chunks * size, kChunk, 8, task_.operand,
                   [&](int row, int column) {
                     const int chunk = row / size;
                     return entry(chunk / arguments.chunks * size + row % size,
                                  chunk % arguments.chunks * kChunk + permuted(column));
                   });
}

std::vector<Word> Launch::down_table() const {
  const int blocks = arguments.down_shares * arguments.tiles * shape_.down;
  return fragments(
      blocks * kTileRows, kTileRows, kTileRows, task_.operand, [&](int row, int column) {
        const int block = row / kTileRows;
        const int tile = block / shape_.down;
        row %= kTileRows;
        const int mode = (tile / arguments.tiles * shape_.down + block % shape_.down) * kDownModes +
                         (task_.inverse ? column / 2 : row % kDownModes);
        const int position = tile % arguments.tiles * kTileRows + (task_.inverse ? row : column);
        return wave(arguments.down_modes / 2 - mode, position, task_.truncation.height,
                    task_.inverse ? column % 2 == 1 : row >= kDownModes);
      });
}

KernelCall Launch::call() const {
  constexpr int kWarps = kThreads / 32;
  const int64_t warps =
      arguments.planes * arguments.parts * arguments.down_shares * arguments.across_shares;
  const bool shared = task_.inverse && !shape_.modes_in_registers();
  return {.name = task_.inverse ? "halfwave_modes_synthesis" : "halfwave_modes_analysis",
          .header = task_.inverse ? "kernels/modes/synthesis.cuh" : "kernels/modes/analysis.cuh",
          .arguments_type = "modes::ModesArguments",
          .body = task_.inverse ? "modes::Synthesis<kShape>(arguments).run()"
                                : "modes::Analysis<kShape>(arguments).run()",
          .shape_type = "modes::ModesShape",
          .shape = fields(shape_),
          .threads = kThreads,
          .shared_bytes = shared ? kWarps * shape_.down * shape_.across * 256 : 0,
          .starts_early = true,
          .blocks = divide_up(warps, kWarps)};
}

}  // namespace halfwave::modes

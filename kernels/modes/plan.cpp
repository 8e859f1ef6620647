#include "kernels/modes/plan.h"

#include <algorithm>
#include <bit>

#include "kernels/core/tables.h"

namespace halfwave::modes {

HALFWAVE_MEMBERS(ModesShape, data, operand, across, down, aligned, warps, batches, chunks,
                 shared_tables)

namespace {

// In blocks.
constexpr int kMostAcross = 32;
constexpr int kMostModes = 96;
constexpr int kMostSums = 20;  // That a warp's registers hold beside its samples.

int narrow(int64_t count) { return static_cast<int>(count); }
int log2_above(int64_t count) { return static_cast<int>(std::bit_width<uint64_t>(count - 1)); }

// Returns the number of even shares, and leaves their size.
int share(int& count, int most) {
  const int shares = divide_up(count, most);
  count = divide_up(count, shares);
  return shares;
}

// The most warps that have so many registers each.
int warps_with(int registers) {
  return registers <= 64 ? 32 : registers <= 128 ? 16 : registers <= 168 ? 12 : 8;
}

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

bool is_supported(const Truncation& truncation, Scalar operand, const Device& device) {
  const auto [height, length, down_modes, across_modes] = truncation;
  const int64_t across = divide_up(across_modes, kAcrossModes);
  const int parts = scalar_bytes(operand) / 2;
  return device.has_tensor_cores() && truncation.width() <= 4096 && height <= 1 << 16 &&
         length <= 1 << 30 && across <= kMostAcross / (height > 0 ? 2 : parts) &&
         across * divide_up(down_modes, kDownModes) <= kMostModes;
}

Launch::Launch(const Task& task, int64_t planes, const Device& device)
    : task_(task), shared_bytes_(device.shared_bytes_per_block) {
  const Truncation& truncation = task.truncation;
  const bool line = truncation.height == 0;
  const int slack = task.aligned ? 0 : kSectorBytes / scalar_bytes(task.data) - 1;
  arguments = {.planes = narrow(planes),
               .plane_size = narrow(truncation.length * (line ? 1 : truncation.height)),
               .width = narrow(truncation.width()),
               .period = narrow(truncation.length),
               .step = ~0ULL / truncation.length,
               .down_modes = narrow(truncation.down_modes),
               .across_modes = narrow(truncation.across_modes),
               .chunks = divide_up(narrow(truncation.width()) + slack, kChunk),
               .tiles = divide_up(narrow(truncation.rows()), kTileRows)};
  // Going forward, a frequency down the plane also gives its negative.
  const int down = task.inverse ? arguments.down_modes : arguments.down_modes / 2 + 1;
  shape_ = {task.data, task.operand, divide_up(arguments.across_modes, kAcrossModes),
            line ? 0 : divide_up(down, kDownModes), task.aligned};
  task.inverse ? shape_synthesis() : shape_analysis();

  const int block_words = 128 * shape_.parts();
  arguments.across_words =
      arguments.across_shares.value * arguments.chunks * shape_.across * block_words;
  arguments.table_words = arguments.across_words +
                          arguments.down_shares.value * arguments.tiles * shape_.down * block_words;
  const auto fits = [&](int table_words) {
    return 4 * (shape_.warps * shape_.warp_words() + table_words) <= shared_bytes_;
  };
  if (shape_.batches > 2 && !fits(arguments.table_words)) shape_.batches = 2;
  while (!fits(0)) --shape_.warps;
  shape_.shared_tables = fits(arguments.table_words);
  if (!shape_.shared_tables) shared_bytes_ = 4 * shape_.warps * shape_.warp_words();
  share_tiles(device);
}

void Launch::shape_analysis() {
  arguments.top = 14 - log2_above(arguments.width);
  arguments.across_shares = Divisor(share(shape_.across, shape_.line() ? 16 : 9));
  if (!shape_.line())
    arguments.down_shares = Divisor(share(shape_.down, kMostSums / shape_.across));
  shape_.batches = 4;
  shape_.chunks = lesser(4 / scalar_bytes(task_.data), arguments.chunks);
  arguments.chunks = round_up(arguments.chunks, shape_.chunks);
  const int sums = shape_.across * (shape_.line() ? 6 : 4 + 4 * shape_.down);
  shape_.warps =
      warps_with(greater(sums + 32 + 16 * shape_.parts() + (shape_.aligned ? 0 : 12), 128));
}

void Launch::shape_synthesis() {
  arguments.top = 13 - log2_above(arguments.down_modes);
  const int held = shape_.modes_in_registers() ? greater(shape_.down, 1) : 0;
  shape_.warps = warps_with(shape_.across * shape_.parts() * (2 * held + (shape_.line() ? 4 : 6)) +
                            (shape_.aligned ? 32 : 44));
}

// The last round of jobs should leave few warps idle. A job's start costs about a tile, and going
// forward parts must be summed.
void Launch::share_tiles(const Device& device) {
  const int64_t jobs =
      int64_t{arguments.planes} * arguments.across_shares.value * arguments.down_shares.value;
  const int64_t workers = int64_t{shape_.warps} * device.multiprocessors;
  const double start = real(arguments.down_modes * arguments.across_modes) /
                           real(2 * arguments.width) / (task_.inverse ? 4 : 1) +
                       0.25;
  double least = 1e300;
  for (int most = 1; most <= arguments.tiles && (most == 1 || most * jobs <= 8 * workers);
       most += 1 + most / 8) {
    int tiles = arguments.tiles;
    const int parts = share(tiles, divide_up(tiles, most));
    const double sum = task_.inverse || parts == 1 ? 0 : 512.0 / arguments.width;
    const double time = real(divide_up(jobs * parts, workers)) * (tiles + start) + sum;
    if (time >= least) continue;
    least = time;
    arguments.parts = Divisor(parts);
    arguments.part_tiles = tiles;
  }
  arguments.grid = narrow(std::min<int64_t>(jobs * arguments.parts.value, device.multiprocessors));
}

std::vector<Word> Launch::tables() const {
  std::vector<Word> words = across_table();
  std::ranges::copy(down_table(), std::back_inserter(words));
  return words;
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
  return fragments(arguments.across_shares.value * arguments.chunks * size, kChunk, 8,
                   task_.operand, [&](int row, int column) {
                     const int chunk = row / size;
                     return entry(chunk / arguments.chunks * size + row % size,
                                  chunk % arguments.chunks * kChunk + permuted(column));
                   });
}

std::vector<Word> Launch::down_table() const {
  const int blocks = arguments.down_shares.value * arguments.tiles * shape_.down;
  return fragments(
      blocks * kTileRows, kTileRows, kTileRows, task_.operand, [&](int row, int column) {
        const int block = row / kTileRows;
        const int tile = block / shape_.down;
        row %= kTileRows;
        const int mode = (tile / arguments.tiles * shape_.down + block % shape_.down) * kDownModes +
                         (task_.inverse ? column / 2 : row % kDownModes);
        const int position = tile % arguments.tiles * kTileRows + (task_.inverse ? row : column);
        return wave((task_.inverse ? arguments.down_modes / 2 : 0) - mode, position,
                    task_.truncation.height, task_.inverse ? column % 2 == 1 : row >= kDownModes);
      });
}

KernelCall Launch::call() const {
  return {.name = task_.inverse ? "halfwave_modes_synthesis" : "halfwave_modes_analysis",
          .header = task_.inverse ? "kernels/modes/synthesis.cuh" : "kernels/modes/analysis.cuh",
          .arguments_type = "modes::ModesArguments",
          .body = task_.inverse ? "modes::Synthesis<kShape>::run(arguments)"
                                : "modes::Analysis<kShape>::run(arguments)",
          .shape_type = "modes::ModesShape",
          .shape = fields(shape_),
          .key = {shared_bytes_},
          .threads = 32 * shape_.warps,
          .blocks_per_multiprocessor = 1,
          .shared_bytes = shared_bytes_,
          .starts_early = true,
          .blocks = arguments.grid};
}

}  // namespace halfwave::modes

// From a sum and its tiles to a kernel's shape and grid.
#include <algorithm>
#include <numeric>

#include "kernels/toeplitz/plan.h"

namespace halfwave {

HALFWAVE_MEMBERS(CopiedRegion, top, rows, left, columns, vector)
HALFWAVE_MEMBERS(ToeplitzTiles, group_rows, groups, blocks, count)
HALFWAVE_MEMBERS(ToeplitzShape, format, grad_taps, repairs, line, whole, tiles, depth_taps,
                 row_taps, band, window, tile, warps)

namespace toeplitz {
namespace {

constexpr int kMostGradientSums = 56;  // In a lane, which has each twice.
constexpr int64_t kMostParts = int64_t{4} << 20;

int lead_of(const SumAxis& across, int vector) { return across.first & (vector - 1); }

// Of a window that starts at `first`, the samples that a tensor of this size class may have.
Interval overlap(int first, int window, int size, int multiple) {
  const int start = std::clamp(-first, 0, window - multiple);
  // The largest with these blocks and this alignment.
  const int largest = round_up(size, 8) - (multiple > 1 ? std::gcd(size, 8) % 8 : 0);
  return {start, std::clamp(largest - first, start + multiple, window)};
}

int registers_of(const ToeplitzShape& shape) {
  const ToeplitzTiles& tiles = shape.tiles;
  if (shape.repairs_lines()) return (shape.format.plain ? 48 : 64) + 11 * tiles.blocks;
  const int staged = shape.parts() > 1 ? 32 : shape.window.vector == 1 ? 16 : 0;
  if (shape.grad_taps)
    return 8 * shape.row_taps * divide_up(shape.band, 2) + 4 * tiles.group_rows + staged + 56;
  const int bands = shape.band * (shape.holds_bands() ? shape.row_taps : tiles.group_rows);
  return 4 * tiles.group_rows * tiles.blocks + bands + 2 * (tiles.blocks + shape.band) + staged +
         (shape.repairs          ? 56
          : tiles.group_rows > 1 ? 28
                                 : 40);
}

}  // namespace

Launch::Launch(const SumTask& task, Role made, ToeplitzTiles tiles, const Device& device)
    : shape{.format = task.format,
            .grad_taps = made == Role::kTaps,
            .repairs = task.sum.flags.data != nullptr,
            .line = task.sum.blocks.line,
            .tiles = tiles},
      arguments{task.sum} {
  if (shape.repairs_lines()) {
    shape.band = ToeplitzShape::kChunkTaps / 8 + 1;
  } else {
    cut_into_tiles();
  }
  share_out(device);
}

void Launch::cut_into_tiles() {
  const DirectSum& sum = arguments.sum;
  // For the gradient, the tiles are of what the sum calls its filters.
  const auto extent = [&](bool of_taps) {
    return of_taps != shape.grad_taps
               ? Position{sum.depth.taps, sum.down.taps, sum.across.taps}
               : Position{sum.depth.results, sum.down.results, sum.across.results};
  };
  const Position taps = extent(true);
  const Position sizes = extent(false);

  const int down = divide_up(sizes.row, shape.height());
  const int across = divide_up(sizes.column, shape.width());
  arguments.tiles_across = Divisor(across);
  arguments.tiles_down = Divisor(down);
  arguments.planes = Divisor(sizes.depth);
  arguments.tiles = (shape.grad_taps ? sum.summed : sum.items) * sizes.depth * down * across;
  // A repair's kernel serves every size, so that it is compiled once.
  shape.whole = !shape.repairs && sizes.depth * down * across == 1;

  // A prefetch takes a plane for one run of memory.
  const auto is_dense = [](const SumTensor& tensor, int rows, int columns) {
    return tensor.strides[2] == 1 && (rows == 1 || tensor.strides[1] == columns);
  };
  arguments.prefetches =
      is_dense(sum.source.values, sum.down.sources, sum.across.sources) &&
      (!shape.grad_taps || is_dense(sum.filters.values, sum.down.taps, sum.across.taps));

  const auto band_for = [&](int alignment) {
    return divide_up(lead_of(sum.across, alignment) + taps.column + 7, 8);
  };
  int vector = widest_vector(sum.source.values, shape.format.source, sum.across.sources);
  // A narrow band gains more from a block less than it loses by copies of 8 bytes.
  if (vector == 8 && band_for(4) < band_for(8) && band_for(4) <= 4) vector = 4;
  // A narrow plane that starts with a block of the window has the fewest blocks to load.
  const bool narrow = shape.whole && !shape.grad_taps && !shape.line && sum.across.sources <= 16;
  arguments.lead = lead_of(sum.across, narrow ? 8 : vector);
  shape.band = band_for(narrow ? 8 : vector);
  shape.depth_taps = shape.grad_taps ? 1 : taps.depth;
  const int most_rows = greater(kMostGradientSums / (4 * divide_up(shape.band, 2)), 1);
  const int row_chunks = shape.grad_taps ? divide_up(taps.row, most_rows) : 1;
  shape.row_taps = divide_up(taps.row, row_chunks);
  arguments.row_chunks = Divisor(row_chunks);
  arguments.depth_chunks = Divisor(taps.depth / shape.depth_taps);

  const Interval rows = shape.whole && row_chunks == 1
                            ? overlap(sum.down.first, shape.window_height(), sum.down.sources, 1)
                            : Interval{0, shape.window_height()};
  const Interval columns = shape.whole ? overlap(sum.across.first - arguments.lead,
                                                 shape.window_width(), sum.across.sources, vector)
                                       : Interval{0, shape.window_width()};
  shape.window = {rows.first, rows.end - rows.first, columns.first, columns.end - columns.first,
                  vector};
  shape.tile = {0, shape.height(), 0, shape.width(),
                widest_vector((shape.grad_taps ? sum.filters : sum.result).values,
                              shape.format.source, sizes.column)};
}

void Launch::share_out(const Device& device) {
  const DirectSum& sum = arguments.sum;
  const int batches = divide_up(arguments.tiles, shape.tiles.count);
  const int room = device.shared_bytes_per_block / shape.warp_bytes();
  shape.warps = std::clamp(room, 1, shape.repairs || batches >= 4 ? 4 : 1);
  const int by_memory =
      device.shared_bytes_per_multiprocessor / (shape.warps * shape.warp_bytes() + 1024);
  const int by_registers = 65536 / (32 * shape.warps * round_up(registers_of(shape), 8));
  resident_blocks = std::clamp(lesser(by_memory, by_registers), 1, 32 / greater(shape.warps, 2));
  const int wave = device.multiprocessors * resident_blocks;
  if (shape.repairs && !shape.grad_taps) {
    arguments.slices = Divisor(lesser(wave, divide_up(sum.list.all, shape.warps)));
    return;
  }

  const int64_t others = blocks();
  int64_t most = divide_up(batches, shape.warps);
  if (shape.grad_taps) most = std::clamp<int64_t>(kMostParts / all_taps(), 1, most);
  if (shape.repairs) {
    // Few filters are flagged, so each is cut finely, unless idle blocks would take long to start.
    constexpr int64_t kMostBlocks = 2048;
    arguments.slices =
        Divisor(static_cast<int>(std::clamp<int64_t>(kMostBlocks / others, 1, divide_up(most, 2))));
    return;
  }
  // Each warp takes the same number of batches, and so few that the card's waves come out even.
  double least = 0;
  for (int waves = 0; waves <= 4; ++waves) {
    const int64_t slices = std::clamp<int64_t>(waves * wave / others, 1, most);
    const double turns = real(divide_up(others * slices, wave)) *
                         (real(divide_up<int64_t>(batches, slices * shape.warps)) + 0.7);
    if (waves > 0 && turns >= least) continue;
    least = turns;
    arguments.slices = Divisor(static_cast<int>(slices));
  }
}

int64_t Launch::all_taps() const {
  const DirectSum& sum = arguments.sum;
  return int64_t{sum.groups.value} * sum.depth.results * sum.down.results * sum.across.results;
}

int64_t Launch::gradient_parts() const {
  return shape.grad_taps && arguments.slices.value > 1 ? arguments.slices.value * all_taps() : 0;
}

int64_t Launch::blocks() const {
  if (shape.repairs && !shape.grad_taps) return arguments.slices.value;
  return int64_t{arguments.sum.groups.value} * arguments.depth_chunks.value *
         arguments.row_chunks.value * arguments.slices.value;
}

KernelCall Launch::call() const {
  struct Entry {
    std::string_view name;
    std::string_view repair_name;
    std::string_view header;
    std::string_view body;
  };
  constexpr std::array<Entry, 3> kEntries{
      {{"halfwave_toeplitz", "halfwave_toeplitz_repair", "kernels/toeplitz/kernel.cuh",
        "ToeplitzConvolution<kShape>(arguments).run()"},
       {"halfwave_toeplitz_gradient", "halfwave_toeplitz_gradient_repair",
        "kernels/toeplitz/gradient.cuh", "ToeplitzGradient<kShape>(arguments).run()"},
       {"", "halfwave_toeplitz_line_repair", "kernels/toeplitz/lines.cuh",
        "ToeplitzLines<kShape>(arguments).run()"}}};
  const Entry& entry = kEntries[shape.repairs_lines() ? 2 : int{shape.grad_taps}];
  return {.name = shape.repairs ? entry.repair_name : entry.name,
          .header = entry.header,
          .arguments_type = "ToeplitzArguments",
          .body = entry.body,
          .shape_type = "ToeplitzShape",
          .shape = fields(shape),
          .threads = 32 * shape.warps,
          .blocks_per_multiprocessor = resident_blocks,
          .shared_bytes = shape.warps * shape.warp_bytes(),
          .starts_early = true,
          .blocks = blocks()};
}

}  // namespace toeplitz
}  // namespace halfwave

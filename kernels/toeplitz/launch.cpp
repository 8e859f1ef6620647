// From a sum and its tiles to a kernel's shape and grid.
#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/toeplitz/plan.h"

namespace halfwave {

HALFWAVE_MEMBERS(CopiedRegion, top, rows, left, columns, vector, realigned)
HALFWAVE_MEMBERS(ToeplitzTiles, group_rows, groups, blocks, count, channels, planes)
HALFWAVE_MEMBERS(ToeplitzShape, format, grad_taps, grad_bias, repairs, line, whole, compact,
                 near_items, tiles, depth_taps, row_taps, band, row_step, window, tile, warps,
                 channel_vector, stages, bulk_loads, bulk_stores)

namespace toeplitz {
namespace {

// In a lane, which has each twice. A block of many warps leaves it fewer registers.
constexpr int kMostGradientSums = 56;
constexpr int kMostChannelsLastSums = 36;
constexpr int64_t kLongestItem = (int64_t{1} << 29) - 1;
constexpr int64_t kMostParts = int64_t{4} << 20;

int lead_of(const SumAxis& across, int vector) { return across.first & (vector - 1); }

// Of a window that starts at `first`, the samples that a tensor of this size class may have.
Interval overlap(int first, int window, int size, int multiple) {
  const int start = std::clamp(-first, 0, window - multiple);
  // The largest with these blocks and this alignment.
  const int largest = round_up(size, 8) - (multiple > 1 ? std::gcd(size, 8) % 8 : 0);
  return {start, std::clamp(largest - first, start + multiple, window)};
}

// Of a channels-last tensor, for boxes of a region.
TensorMap map_of(const ToeplitzShape& shape, const SumTensor& tensor, long long item_stride,
                 std::array<int, TensorMap::kAxes> sizes, const CopiedRegion& region) {
  TensorMap map{.data = tensor.data};
  std::ranges::copy(sizes, map.sizes);
  std::ranges::copy(std::array{2 * tensor.strides[2], 2 * tensor.strides[1], 2 * tensor.strides[0],
                               2 * item_stride},
                    map.stride_bytes);
  std::ranges::copy(std::array{shape.tiles.channels, region.columns,
                               (region.rows - 1) * shape.row_step + 1, 1, 1},
                    map.box);
  std::ranges::copy(std::array{1, 1, shape.row_step, 1, 1}, map.steps);
  return map;
}

// The neighbouring channels that one instruction can move.
int channel_vector_of(const TensorMap& map) {
  uint64_t bytes = reinterpret_cast<uintptr_t>(map.data) | 2 * map.sizes[0] | 16;
  for (const uint64_t stride : map.stride_bytes) bytes |= stride;
  return 1 << (std::countr_zero(bytes) - 1);
}

bool suits_bulk_copies(const TensorMap& map) {
  bool suits = channel_vector_of(map) == 8;
  for (int axis = 1; axis < TensorMap::kAxes; ++axis) {
    suits &= map.box[axis] <= TensorMap::kLongestBox &&
             map.steps[axis] <= TensorMap::kLongestStep &&
             (map.stride_bytes[axis - 1] > 0 || map.sizes[axis] == 1);
  }
  return suits;
}

int registers_of(const ToeplitzShape& shape) {
  const ToeplitzTiles& tiles = shape.tiles;
  if (shape.repairs_lines()) return (shape.format.plain ? 48 : 64) + 11 * tiles.blocks;
  const int staged = shape.parts() > 1 ? 32 : shape.window.vector == 1 ? 16 : 0;
  const int rows = lesser(tiles.group_rows, shape.row_taps);  // That are multiplied together.
  if (shape.grad_taps) {
    const int sums = 8 * shape.row_taps * shape.fragments();
    return shape.channels_last() ? sums + 2 * rows + 48 : sums + 4 * rows + staged + 56;
  }
  const int bands = shape.holds_bands() ? shape.band * shape.row_taps
                    : shape.compact     ? 2 * tiles.blocks * rows
                                        : shape.band * tiles.group_rows;
  return 4 * tiles.group_rows * tiles.blocks + bands + 2 * (tiles.blocks + shape.band) + staged +
         (shape.repairs          ? 56
          : shape.bulk_loads     ? 22
          : tiles.group_rows > 1 ? 28
                                 : 40);
}

// Each of a multiprocessor's four schedulers has a quarter of its registers.
int resident_warps(const ToeplitzShape& shape) {
  const int registers = round_up(registers_of(shape), 8);
  return registers > 256 ? 0 : 4 * (512 / registers);
}

}  // namespace

Launch::Launch(const SumTask& task, Role made, ToeplitzTiles tiles, const Device& device,
               void* grad_bias)
    : shape{.format = task.format,
            .grad_taps = made == Role::kTaps,
            .grad_bias = grad_bias != nullptr,
            .repairs = task.sum.flags.data != nullptr,
            .line = task.sum.blocks.line,
            .tiles = tiles},
      arguments{
          .sum = task.sum, .tap_stride = made == Role::kInput ? -1 : 1, .grad_bias = grad_bias} {
  arguments.channel_groups = Divisor(divide_up(task.sum.groups.value, tiles.channels));
  if (shape.repairs_lines()) {
    shape.band = ToeplitzShape::kChunkTaps / 8 + 1;
  } else {
    cut_into_tiles(/*may_realign=*/true);
    // The plan was for aligned tensors, whose rows need less room.
    if (tiles.planes * shape.warp_bytes() > device.shared_bytes_per_block)
      cut_into_tiles(/*may_realign=*/false);
  }
  if (shape.channels_last()) map_tensors(device);
  fill_multiprocessor(device);
  share_out(device);
}

int Launch::items() const { return shape.grad_taps ? arguments.sum.summed : arguments.sum.items; }

// For the gradient, the tiles are of what the sum calls its filters.
Position Launch::extent(bool of_taps) const {
  const DirectSum& sum = arguments.sum;
  return of_taps != shape.grad_taps
             ? Position{sum.depth.taps, sum.down.taps, sum.across.taps}
             : Position{sum.depth.results, sum.down.results, sum.across.results};
}

void Launch::cut_into_tiles(bool may_realign) {
  const DirectSum& sum = arguments.sum;
  const Position taps = extent(true);
  const Position sizes = extent(false);
  const auto dilation = [&](const SumAxis& axis) {
    return shape.grad_taps ? axis.step : axis.tap_step;
  };
  arguments.depth_dilation = dilation(sum.depth);
  shape.row_step = dilation(sum.down);
  arguments.dilation_across = dilation(sum.across);

  const int down = shape.row_step * divide_up(sizes.row, shape.row_step * shape.height());
  const int across = divide_up(sizes.column, shape.width());
  arguments.tiles_across = Divisor(across);
  arguments.tiles_down = Divisor(down);
  arguments.planes = Divisor(divide_up(sizes.depth, shape.tiles.planes));
  arguments.tiles = items() * arguments.planes.value * down * across;
  // A repair's kernel serves every size, so that it is compiled once.
  shape.whole = !shape.repairs && sizes.depth * down * across == 1;
  const SumTensor& source = sum.source.values;
  const SumTensor& tiled = (shape.grad_taps ? sum.filters : sum.result).values;
  shape.near_items = shape.whole && std::max({source.item_stride, source.channel_stride,
                                              tiled.item_stride}) <= kLongestItem;
  shape.compact = shape.whole && !shape.line && shape.tiles.groups == 1 &&
                  greater(shape.width(), sum.across.sources) <= kLargestCompact &&
                  sum.down.sources <= kLargestCompact;

  // A prefetch takes a plane for one run of memory.
  const auto is_dense = [](const SumTensor& tensor, int rows, int columns) {
    return tensor.strides[2] == 1 && (rows == 1 || tensor.strides[1] == columns);
  };
  arguments.prefetches =
      is_dense(sum.source.values, sum.down.sources, sum.across.sources) &&
      (!shape.grad_taps || is_dense(sum.filters.values, sum.down.taps, sum.across.taps));

  shape.depth_taps = shape.grad_taps ? 1 : taps.depth;
  arguments.depth_chunks = Divisor(shape.grad_taps ? taps.depth / shape.tiles.planes : 1);
  const auto copy = [&](const SumTensor& tensor, PlaneIndex last, Position extent, bool reads) {
    const Position end{extent.depth - 1, extent.row - 1, extent.column};
    // A copy takes whole vectors, and a memory checker would see the last pass the tensor's end.
    const bool ends_aligned =
        (reinterpret_cast<uintptr_t>(tensor.data) + 2 * tensor.offset(last, end)) % 16 == 0;
    return copy_of(tensor, extent.column, may_realign && reads && ends_aligned);
  };
  const PlaneIndex last{items() - 1, sum.groups.value - 1, 0};
  shape.window = copy(source, shape.grad_taps ? PlaneIndex{0, last.group, last.item} : last,
                      {sum.depth.sources, sum.down.sources, sum.across.sources}, /*reads=*/true);
  shape.tile = copy(tiled, last, sizes, shape.grad_taps);
  shape.tile.rows = shape.height();
  shape.tile.columns = shape.width();
  place_bands(taps);
  place_window(sizes);
}

// How a tensor's rows are copied.
CopiedRegion Launch::copy_of(const SumTensor& tensor, int columns, bool may_realign) const {
  constexpr int kLeastRealignedColumns = 17;  // A narrower plane is in flight all at once anyway.
  if (shape.channels_last()) return {.vector = 8};
  const int vector = widest_vector(tensor, shape.format.source, columns);
  const bool realigned = may_realign && vector == 1 && tensor.strides[2] == 1 &&
                         shape.parts() == 1 && !shape.repairs && columns >= kLeastRealignedColumns;
  return {.vector = realigned ? 8 : vector, .realigned = realigned};
}

void Launch::place_bands(Position taps) {
  const SumAxis& across = arguments.sum.across;
  const int span = (taps.column - 1) * arguments.dilation_across + 1;
  const auto band_for = [&](int alignment) {
    return divide_up(lead_of(across, alignment) + span + 7, 8);
  };
  int& vector = shape.window.vector;
  const bool starts_anywhere = shape.channels_last() || shape.window.realigned;
  // A narrow band gains more from a block less than it loses by copies of 8 bytes.
  if (!starts_anywhere && vector == 8 && band_for(4) < band_for(8) && band_for(4) <= 4) vector = 4;
  // A narrow plane that starts with a block of the window has the fewest blocks to load.
  const bool narrow = shape.whole && !shape.grad_taps && !shape.line && across.sources <= 16;
  const int alignment = narrow ? 8 : starts_anywhere ? 1 : vector;
  arguments.lead = lead_of(across, alignment);
  arguments.taps_across = Divisor(taps.column);
  shape.band = band_for(alignment);
  if (shape.compact && shape.grad_taps) arguments.lead = across.first;

  const int most_sums = shape.channels_last() ? kMostChannelsLastSums : kMostGradientSums;
  const int most_rows = greater(most_sums / (4 * shape.fragments()), 1);
  arguments.row_chunks = Divisor(shape.grad_taps ? divide_up(taps.row, most_rows) : 1);
  shape.row_taps = divide_up(taps.row, arguments.row_chunks.value);
}

// Of a whole plane, the padding is left out.
void Launch::place_window(Position sizes) {
  const DirectSum& sum = arguments.sum;
  CopiedRegion& window = shape.window;
  window.rows = shape.window_height();
  window.columns = shape.window_width();
  if (!shape.whole) return;
  if (shape.compact && shape.grad_taps) {
    window.rows = sum.down.sources;
    window.columns = round_up(sum.across.sources, 8);
    return;
  }
  const int first = sum.across.first - arguments.lead;
  Interval columns = overlap(first, window.columns, sum.across.sources, window.vector);
  if (shape.channels_last() || window.realigned) {
    columns.first = columns.first / 8 * 8;
    columns.end = std::clamp(round_up(greater(sum.across.sources - first, 0), 8), columns.first + 8,
                             window.columns);
  }
  window.left = columns.first;
  window.columns = columns.end - columns.first;
  if (arguments.row_chunks.value > 1) return;
  const Interval rows = overlap(sum.down.first, window.rows, sum.down.sources, 1);
  window.top = rows.first;
  // No plane with more rows would be whole.
  window.rows = lesser(rows.end - rows.first, sum.down.sources + shape.height() - sizes.row);
}

void Launch::map_tensors(const Device& device) {
  const DirectSum& sum = arguments.sum;
  const int channels = sum.groups.value;
  const SumTensor& source = sum.source.values;
  arguments.window_map = map_of(
      shape, source, shape.grad_taps ? source.channel_stride : source.item_stride,
      {channels, sum.across.sources, sum.down.sources, sum.depth.sources, items()}, shape.window);
  const SumTensor& tiled = (shape.grad_taps ? sum.filters : sum.result).values;
  const Position sizes = extent(/*of_taps=*/false);
  arguments.tile_map =
      map_of(shape, tiled, tiled.item_stride,
             {channels, sizes.column, sizes.row, sizes.depth, items()}, shape.tile);
  shape.channel_vector =
      lesser(channel_vector_of(arguments.window_map), channel_vector_of(arguments.tile_map));
  shape.bulk_loads = device.has_bulk_copies() && suits_bulk_copies(arguments.window_map) &&
                     suits_bulk_copies(arguments.tile_map);
}

void Launch::fill_multiprocessor(const Device& device) {
  const int batches = divide_up(arguments.tiles, shape.tiles.count);
  const int room = device.shared_bytes_per_block / shape.warp_bytes();
  shape.warps = shape.tiles.channels * shape.tiles.planes;
  if (shape.warps == 1) shape.warps = std::clamp(room, 1, shape.repairs || batches >= 4 ? 4 : 1);
  // A compact batch has many items, so that a channel has few. A warp should get more than one.
  if (shape.compact && shape.workers() > 2) shape.warps = 2;
  shape.stages = shape.channels_last() ? 1 : 0;
  const auto by_memory = [&] {
    return device.shared_bytes_per_multiprocessor / (shape.block_bytes() + 1024);
  };
  const int by_registers = resident_warps(shape) / shape.warps;
  resident_blocks = std::clamp(lesser(by_memory(), by_registers), 1, 32 / greater(shape.warps, 2));
  if (!shape.channels_last()) return;

  // What is left goes to a second stage where no store comes between two loads, or else to the
  // results.
  if (shape.grad_taps || shape.depth_taps > 1) {
    shape.stages = 2;
    if (by_memory() < resident_blocks) shape.stages = 1;
  } else {
    shape.bulk_stores = shape.bulk_loads && shape.tiles.channels > 8;
    shape.bulk_stores &= by_memory() >= resident_blocks;
  }
}

bool Launch::fits(const Device& device) const {
  const DirectSum& sum = arguments.sum;
  const auto has_short_rows = [](const GatedTensor& tensor) {
    return tensor.values.strides[1] <= kLongestRow;
  };
  return shape.block_bytes() <= device.shared_bytes_per_block &&
         shape.warps <= resident_warps(shape) &&
         std::ranges::all_of(std::array{sum.source, sum.filters, sum.result}, has_short_rows);
}

void Launch::share_out(const Device& device) {
  const DirectSum& sum = arguments.sum;
  const int batches = divide_up(arguments.tiles, shape.tiles.count);
  const int wave = device.multiprocessors * resident_blocks;
  if (shape.repairs && !shape.grad_taps) {
    arguments.slices = Divisor(lesser(wave, divide_up(sum.list.all, shape.warps)));
    return;
  }

  const int64_t others = blocks();
  int64_t most = divide_up(batches, shape.workers());
  if (shape.grad_taps) most = std::clamp<int64_t>(kMostParts / all_gradients(), 1, most);
  if (shape.repairs) {
    // Few filters are flagged, so each is cut finely, unless idle blocks would take long to start.
    constexpr int64_t kMostBlocks = 2048;
    arguments.slices =
        Divisor(static_cast<int>(std::clamp<int64_t>(kMostBlocks / others, 1, divide_up(most, 2))));
    return;
  }
  // Each warp takes the same number of batches, and so few that the card's waves come out even.
  const double turns_to_start =
      shape.channels_last() || (shape.compact && shape.grad_taps) ? 2 : 0.7;
  double least = 0;
  for (int waves = 0; waves <= 4; ++waves) {
    const int64_t slices = std::clamp<int64_t>(waves * wave / others, 1, most);
    const double turns =
        real(divide_up(others * slices, wave)) *
        (real(divide_up<int64_t>(batches, slices * shape.workers())) + turns_to_start);
    if (waves > 0 && turns >= least) continue;
    least = turns;
    arguments.slices = Divisor(static_cast<int>(slices));
  }
}

int64_t Launch::all_gradients() const {
  const DirectSum& sum = arguments.sum;
  return int64_t{sum.groups.value} *
         (sum.depth.results * sum.down.results * sum.across.results + shape.grad_bias);
}

int64_t Launch::gradient_parts() const {
  return shape.grad_taps && arguments.slices.value > 1 ? arguments.slices.value * all_gradients()
                                                       : 0;
}

int64_t Launch::blocks() const {
  if (shape.repairs && !shape.grad_taps) return arguments.slices.value;
  return int64_t{arguments.channel_groups.value} * arguments.depth_chunks.value *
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
          .shared_bytes = shape.block_bytes(),
          .starts_early = true,
          .blocks = blocks()};
}

}  // namespace toeplitz
}  // namespace halfwave

// From a sum or a level to its kernels' shapes and grids.
#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "kernels/causal/plan.h"
#include "kernels/causal/shape.h"

namespace halfwave::causal {

HALFWAVE_MEMBERS(SumKind, source, taps, result, backward, reversed_taps, source_gate, result_gate,
                 second_result, bias, skip, packed, levels)
HALFWAVE_MEMBERS(HeadShape, kind, repairs, source_vector, result_vector, masks, warp_groups,
                 log_items, window_rows, lag_rows)
HALFWAVE_MEMBERS(TermsShape, kind, repairs, lanes)
HALFWAVE_MEMBERS(LevelShape, transform, log_size, gradient, packed, element, stride, of_filter,
                 gate, rounds, shares_tile, tile)

namespace {

constexpr int kRow = HeadShape::kRow;

// The most neighbours, in up to 16 bytes, that are aligned wherever a multiple of them starts.
int widest_vector(const GatedLines& lines, Scalar element, bool backward, int length) {
  const int bytes = scalar_bytes(element);
  long long places = length;
  for (const Lines& each : {lines.values, lines.gate}) {
    if (each.data == nullptr) continue;
    const auto start = static_cast<long long>(reinterpret_cast<uintptr_t>(each.data) % 16) / bytes;
    places |= (start + (backward ? 1 : 0)) | each.item_stride | each.channel_stride;
  }
  return static_cast<int>(std::gcd(places, 16 / bytes));
}

// For one item. Sizes are rounded up, so that few kernels are compiled.
HeadShape head_shape(SumKind kind, int taps) {
  HeadShape shape{kind};
  shape.lag_rows =
      static_cast<int>(std::bit_ceil<unsigned>(divide_up(greater(taps - 1, 1), kRow))) + 2;
  shape.window_rows = kRow + shape.lag_rows;
  return shape;
}

// A block takes as many whole lines as fit, since 64 rows of many items are few of each, and so
// waste few products beyond the diagonal. Otherwise it takes a part of one.
void share_out_rows(HeadShape& shape, HeadArguments& arguments, const Device& device) {
  const Sum& sum = arguments.sum;
  const bool is_long = shape.lag_rows > HeadShape::kLongestAtOnce;
  const auto arranged = [&](int rows) {
    HeadShape own = shape;
    const int items = sum.filters.item_stride == 0 ? lesser(sum.items, kRow) : 1;
    const int reached = arguments.rows + lesser(arguments.shift, arguments.lag_rows - 1);
    while (1 << own.log_items < items && reached << (own.log_items + 1) <= rows + rows / 8)
      ++own.log_items;
    const bool whole = own.log_items > 0 || arguments.rows <= rows + rows / 8;
    arguments.block_rows = whole ? arguments.rows : rows;
    const int before = whole ? lesser(shape.lag_rows, arguments.shift + (kRow >> own.log_items) - 1)
                             : shape.lag_rows;
    // Only room is given here, so lengths that are alike may share a kernel.
    const int room =
        static_cast<int>(std::bit_ceil<unsigned>(arguments.block_rows << own.log_items));
    own.window_rows = round_up(lesser(room, rows + rows / 8), 32) + (before << own.log_items);
    own.warp_groups = is_long && arguments.block_rows << own.log_items > kRow ? 2 : 1;
    return own;
  };
  int rows = !is_long ? 128 : shape.source_parts() > 1 ? 256 : 512;
  while (rows > kRow && arranged(rows).shared_bytes() > device.shared_bytes_per_block) rows /= 2;
  shape = arranged(rows);
  arguments.row_blocks = Divisor(divide_up(arguments.rows, arguments.block_rows));
  arguments.item_blocks = Divisor(divide_up(sum.items, 1 << shape.log_items));
}

void launch_head(const Sum& sum, bool repairs, const Device& device, const Launcher& launcher) {
  const SumKind kind = sum.kind;
  const int taps = repairs ? sum.reach() : sum.head;
  HeadShape shape = head_shape(kind, taps);
  shape.repairs = repairs;
  shape.source_vector = widest_vector(sum.source, kind.source, kind.backward, sum.sequences.length);
  const bool reads_at_results = kind.levels > 0 || kind.skip;
  shape.result_vector = std::min({widest_vector(sum.result, kind.result, kind.backward,
                                                sum.results | (reads_at_results ? sum.first : 0)),
                                  widest_vector(sum.second_result, kind.result, kind.backward, 0),
                                  kind.skip ? shape.source_vector : 8});

  HeadArguments arguments{.sum = sum, .lead = -sum.first & (kRow - 1)};
  arguments.shift = divide_up(sum.first, kRow);
  arguments.lag_rows = divide_up(taps - 1 + arguments.lead, kRow) + 1;
  arguments.rows = divide_up(sum.results, kRow);
  if (kind.packed) {
    // Gaps keep sequences apart at no cost to the products, unless they would outnumber the rows.
    shape.masks = int64_t{sum.sequences.count - 3} * arguments.lag_rows > arguments.rows;
    arguments.gap = shape.masks ? 0 : arguments.lag_rows - 1;
    arguments.rows = sum.sequences.pieces(HeadShape::kLogRow, arguments.gap);
  }
  share_out_rows(shape, arguments, device);
  const int registers = shape.sums_at_once() ? 88 : 120;
  const int resident = device.shared_bytes_per_multiprocessor / (shape.shared_bytes() + 1024);
  launcher(
      {.name = repairs ? "halfwave_causal_repair" : "halfwave_causal_head",
       .header = "kernels/causal/head.cuh",
       .arguments_type = "causal::HeadArguments",
       .body = "causal::Head<kShape>(arguments).run()",
       .shape_type = "causal::HeadShape",
       .shape = fields(shape),
       .threads = shape.threads(),
       .blocks_per_multiprocessor = std::clamp(resident, 1, 65536 / (registers * shape.threads())),
       .shared_bytes = shape.shared_bytes(),
       .starts_early = true,
       .blocks = int64_t{sum.channels} * arguments.item_blocks.value * arguments.row_blocks.value},
      &arguments);
}

void launch_terms(const Sum& sum, bool repairs, int lanes, const Launcher& launcher) {
  const TermsArguments arguments{sum, divide_up(sum.results, 32 / lanes)};
  launcher({.name = "halfwave_causal_terms",
            .header = "kernels/causal/terms.cuh",
            .arguments_type = "causal::TermsArguments",
            .body = "causal::sum_term_by_term<kShape>(arguments)",
            .shape_type = "causal::TermsShape",
            .shape = fields(TermsShape{sum.kind, repairs, lanes}),
            .threads = TermsShape::kThreads,
            .starts_early = true,
            .blocks = divide_up(int64_t{sum.items} * sum.channels * arguments.warps_a_line,
                                TermsShape::kThreads / 32)},
           &arguments);
}

LevelShape shape_of(const Level& level) {
  return {level.transform, level.past.log_size, level.gradient};
}

LevelArguments arguments_for(const Level& level, int items, int slots) {
  return {.level = level,
          .units = items * level.channels * slots,
          .slots = Divisor(slots),
          .items = Divisor(items)};
}

void launch_transform(LevelShape shape, LevelArguments arguments, bool inverse,
                      const Device& device, const Launcher& launcher) {
  constexpr int kResidentThreads = 512;
  shape.rounds = arguments.level.narrowing.top > 0;
  const int threads = shape.team() * shape.teams();
  const int resident = greater(kResidentThreads / threads, 1);
  arguments.grid =
      lesser(divide_up(arguments.units, shape.teams()), resident * device.multiprocessors);
  launcher({.name = inverse ? "halfwave_causal_ifft" : "halfwave_causal_fft",
            .header = "kernels/causal/transforms.cuh",
            .arguments_type = "causal::LevelArguments",
            .body = inverse ? "causal::Transforms<kShape>(arguments).inverse()"
                            : "causal::Transforms<kShape>(arguments).forward()",
            .shape_type = "causal::LevelShape",
            .shape = fields(shape),
            .threads = threads,
            .blocks_per_multiprocessor = resident,
            .shared_bytes = shape.shared_bytes(),
            .starts_early = true,
            .blocks = arguments.grid},
           &arguments);
}

void launch_products(const Level& level, const Device& device, const Launcher& launcher) {
  LevelShape shape = shape_of(level);
  shape.packed = !level.gradient && level.sequences.offsets != nullptr;
  // One warp would wait for each of many short sequences in turn.
  shape.shares_tile = level.gradient && level.sequences.count > 32;
  // The more slots, the fewer loads for each product. The others have no registers for more.
  if (level.transform == Scalar::kFp32 && !level.gradient && !shape.packed &&
      level.past.slots > 2 * shape.tile)
    shape.tile *= 2;
  LevelArguments arguments =
      arguments_for(level, level.result_items(), divide_up(level.past.slots, shape.tile));
  arguments.units *= level.size() / (shape.shares_tile ? 32 : LevelShape::kProductThreads);
  const int resident = shape.tile * scalar_bytes(level.transform) > 32 ? 3 : 5;
  arguments.grid = resident * device.multiprocessors;
  launcher({.name = "halfwave_causal_products",
            .header = "kernels/causal/products.cuh",
            .arguments_type = "causal::LevelArguments",
            .body = level.gradient ? "causal::Products<kShape>(arguments).correlate()"
                                   : "causal::Products<kShape>(arguments).convolve()",
            .shape_type = "causal::LevelShape",
            .shape = fields(shape),
            .threads = LevelShape::kProductThreads,
            .blocks_per_multiprocessor = resident,
            .shared_bytes = shape.shares_tile ? LevelShape::kProductThreads * shape.tile * 2 *
                                                    scalar_bytes(level.transform)
                                              : 0,
            .starts_early = true,
            .blocks = arguments.units},
           &arguments);
}

// Visits each array's place and its bytes.
template <class Visit>
void for_each_array(Level& level, Visit visit) {
  const int64_t point = int64_t{2} * scalar_bytes(level.transform) * level.channels;
  visit(level.products, point * level.result_items() * level.past.slots * level.size());
  for (Factor* factor : {&level.source, &level.filter})
    visit(factor->spectra, point * factor->items * factor->slots * level.size());
  for (Factor* factor : {&level.source, &level.filter})
    visit(factor->records, point * factor->items * factor->slots);
}

}  // namespace

int64_t level_bytes(const Level& level) {
  Level copy = level;
  int64_t total = 0;
  for_each_array(copy, [&](void*& /*place*/, int64_t bytes) { total += bytes; });
  return total;
}

void give_memory(Level& level, std::byte* memory) {
  for_each_array(
      level, [&](void*& place, int64_t bytes) { place = std::exchange(memory, memory + bytes); });
}

bool fits_tensor_cores(SumKind kind, int taps, const Device& device) {
  return device.has_tensor_cores() && kind.source != Scalar::kFp64 && taps <= kLongestHead &&
         head_shape(kind, taps).shared_bytes() * 5 / 4 <= device.shared_bytes_per_block;
}

void launch(const Sum& sum, const Device& device, const Launcher& launcher) {
  if (sum.results <= Sum::kFewResults) return launch_terms(sum, false, 32, launcher);
  if (!fits_tensor_cores(sum.kind, sum.head, device)) return launch_terms(sum, false, 1, launcher);
  launch_head(sum, false, device, launcher);
  if (sum.margin == 0 || !sum.repairs) return;
  Sum whole = sum;
  whole.kind.levels = 0;
  fits_tensor_cores(whole.kind, whole.reach(), device) ? launch_head(whole, true, device, launcher)
                                                       : launch_terms(whole, true, 1, launcher);
}

void launch(const OffsetsArguments& arguments, const Launcher& launcher) {
  launcher({.name = "halfwave_causal_offsets",
            .header = "kernels/causal/offsets.cuh",
            .arguments_type = "causal::OffsetsArguments",
            .body = "causal::make_offsets_safe(arguments)",
            .threads = 32,
            .starts_early = true,
            .blocks = 1},
           &arguments);
}

void launch(const Level& level, const Device& device, const Launcher& launcher) {
  for (const Factor* factor : {&level.filter, &level.source}) {
    LevelShape shape = shape_of(level);
    shape.element = factor->element;
    shape.stride = factor->stride;
    shape.of_filter = factor == &level.filter;
    shape.gate = factor->lines.gate.data != nullptr;
    launch_transform(shape, arguments_for(level, factor->items, factor->slots), false, device,
                     launcher);
  }
  launch_products(level, device, launcher);
  LevelShape shape = shape_of(level);
  shape.element = level.sums;
  launch_transform(shape, arguments_for(level, level.result_items(), level.past.slots), true,
                   device, launcher);
}

void launch(const Gradient& gradient, const Device& device, const Launcher& launcher) {
  const Level& level = gradient.level;
  launch(level, device, launcher);
  launcher(
      {.name = "halfwave_causal_gradient",
       .header = "kernels/causal/gradient.cuh",
       .arguments_type = "causal::Gradient",
       .body = "causal::GradientCheck<kShape>(arguments).run()",
       .shape_type = "causal::LevelShape",
       .shape = fields(LevelShape{.transform = level.transform, .element = level.source.element}),
       .threads = LevelShape::kGradientThreads,
       .shared_bytes = LevelShape::kReductionBytes,
       .starts_early = true,
       .blocks = level.channels},
      &gradient);
}

}  // namespace halfwave::causal

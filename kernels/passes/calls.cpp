// The family's kernels, with their tables and their grids.
#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/core/tables.h"
#include "kernels/passes/transform.h"

namespace halfwave::passes {

HALFWAVE_MEMBERS(EmbedShape, side, periods, stored)
HALFWAVE_MEMBERS(MeasureShape, side, threads)
HALFWAVE_MEMBERS(ProductShape, first, second, result, outers, inners, vector, conjugates, scaled,
                 measures)

namespace {

// Lays out a pass's tables, and notes in the pass where each starts.
class Tables {
 public:
  // With no `words`, it only counts them.
  Tables(PassShape& pass, std::vector<Word>* words) : pass_(pass), words_(words) {
    for (int axis = 1; axis <= kColumns; ++axis) {
      for (int index = 0; index < pass.dimension[axis].stages; ++index) {
        if (pass.forward) add_stage(axis, index, false);
        if (pass.inverse) add_stage(axis, index, true);
      }
    }
    if (pass.source.layout != Layout::kHalfSpectrum && pass.result.layout != Layout::kHalfSpectrum)
      return;
    const int half = pass.dimension[kColumns].size();
    pass.untangling = add_points(half / 2 + 1, [&](int k) { return root_of_unity(k, 2 * half); });
  }

 private:
  void add_stage(int axis, int index, bool inverse) {
    const Dimension& own = pass_.dimension[axis];
    Stage& stage = pass_.dimension[axis].stage[index];
    const bool twisted = pass_.twisted && axis == kColumns;
    if (pass_.on_tensor_cores())
      stage.matrix[inverse] = add_matrix(stage.radix, twisted && index == 0, inverse);
    if (!pass_.has_twiddles(axis, index, inverse)) return;

    const int lanes = pass_.sharing_lanes();
    const int sets = pass_.twiddle_sets(axis, index, inverse);
    const int next = inverse ? 1 : own.stage[index + 1].radix;
    stage.twiddles[inverse] = add_points(round_up(stage.radix, lanes) * sets, [&](int at) {
      const int point = at / (sets * lanes) * lanes + at % lanes;
      const int set = at / lanes % sets;
      int64_t frequency = inverse ? 0 : point;
      for (int i = index - 1, digits = set / next; i >= 0; digits /= own.stage[i--].radix)
        frequency = frequency * own.stage[i].radix + digits % own.stage[i].radix;
      const int64_t quarters = (inverse ? -point : set % next) * (4 * frequency - int{twisted});
      return root_of_unity(quarters, int64_t{4} * own.product(0, index + 1) * next) /
             std::exp2(stage.shift);
    });
  }

  int add_matrix(int radix, bool twisted, bool inverse) {
    const int size = 2 * round_up(radix, 4);
    if (words_ != nullptr) {
      const Matrix matrix = butterfly_matrix(radix, twisted);
      std::ranges::copy(fragments(size, size, 8, pass_.operand,
                                  [&](int row, int column) {
                                    if (std::max(row, column) >= 2 * radix) return 0.0;
                                    return inverse ? matrix(column, row) : matrix(row, column);
                                  }),
                        std::back_inserter(*words_));
    }
    return std::exchange(count_, count_ + size * size / 2);
  }

  template <class Entry>
  int add_points(int count, Entry entry) {
    const bool wide = pass_.operand == Scalar::kFp64;
    count = round_up(count, 2);
    const auto add = [&](auto point) {
      std::ranges::copy(std::bit_cast<std::array<Word, sizeof point / 4>>(point),
                        std::back_inserter(*words_));
    };
    for (int i = 0; i < count && words_ != nullptr; ++i)
      wide ? add(entry(i)) : add(std::complex<float>(entry(i)));
    return std::exchange(count_, count_ + count * (wide ? 4 : 2));
  }

  PassShape& pass_;
  std::vector<Word>* words_;
  int count_ = 0;
};

int vector_for(const PassShape& pass, bool stored, const Side& side) {
  const SideShape& shape = stored ? pass.result : pass.source;
  if (shape.layout == Layout::kHalfSpectrum) return 1;
  const int most = 16 / greater(shape.column_bytes(), pass.point_bytes());
  return widest_vector(shape, side,
                       pass.side_walk(stored).widest_run(most) | pass.dimension[kColumns].size());
}

KernelCall small_call(std::string_view name, std::string_view arguments_type, std::string_view body,
                      int threads, int64_t blocks) {
  return {.name = name,
          .header = "kernels/passes/sizes.cuh",
          .arguments_type = arguments_type,
          .body = body,
          .key = {threads},
          .threads = threads,
          .shared_bytes = 1024,
          .starts_early = true,
          .blocks = blocks};
}

// Over the axes' `extent`. It leaves the shape's axes only their kinds.
Runs runs_of(SideShape& shape, int SideAxis::* extent) {
  Runs runs{.columns = Divisor(shape.axes[2].*extent / shape.vector),
            .rows = Divisor(shape.axes[1].*extent)};
  runs.count = shape.axes[0].*extent * runs.rows.value * runs.columns.value;
  for (int i = 0; i < 3; ++i) {
    const SideAxis& axis = runs.axes[i] = shape.axes[i];
    runs.steps[i] = Divisor(axis.step);
    shape.axes[i] = {-int{axis.wraps()}, lesser(axis.step, 2), lesser(axis.count, 2),
                     axis.period == 1 ? 1 : 4,
                     AxisCut{{.step = int{!axis.cut.whole()}}, axis.cut.mode}};
  }
  return runs;
}

}  // namespace

int widest_vector(const SideShape& shape, const Side& side, int most) {
  const SideAxis& axis = shape.axes[2];
  const Window& window = axis.cut.window;
  if (side.strides[2] != 1 || axis.step > 1 || window.pitch > 1 ||
      axis.cut.mode != PaddingMode::kZeros)
    return 1;
  const PlaneArray& values = side.values;
  const int64_t bytes = static_cast<int64_t>(reinterpret_cast<uintptr_t>(values.data) % 16) |
                        values.outer | values.group | values.inner | 16;
  int64_t bits = (bytes & -bytes) / shape.column_bytes() | most | side.strides[0] |
                 side.strides[1] | axis.first | axis.count;
  if (!axis.cut.whole()) bits |= window.first | window.step | side.lengths[2];
  return static_cast<int>(bits & -bits);
}

void launch_pass(PassShape pass, PassArguments arguments, const Device& device,
                 const Launcher& launch) {
  pass.source.vector = vector_for(pass, false, arguments.source);
  pass.result.vector = vector_for(pass, true, arguments.result);
  const Tables starts(pass, nullptr);
  Planes& planes = arguments.planes;
  arguments.inners = planes.inners.value;
  planes.inners = Divisor(divide_up(arguments.inners, pass.dimension[0].size()));
  arguments.grid = planes.count() * pass.chunks();
  if (pass.selective) arguments.grid = lesser(arguments.grid, pass.blocks * device.multiprocessors);
  launch({.name = !pass.inverse  ? "halfwave_pass_forward"
                  : pass.filters ? "halfwave_pass_filter"
                                 : "halfwave_pass_inverse",
          .header = "kernels/passes/kernel.cuh",
          .arguments_type = "passes::PassArguments",
          .body = "passes::Pass<kShape>::run(arguments, tables)",
          .shape_type = "passes::PassShape",
          .shape = fields(pass),
          .tables =
              [own = pass]() mutable {
                std::vector<Word> words;
                const Tables tables(own, &words);
                return table_text("tables", words);
              },
          .threads = pass.threads,
          .blocks_per_multiprocessor = pass.blocks,
          .shared_bytes = pass.shared_bytes(),
          .starts_early = true,
          .blocks = arguments.grid},
         &arguments);
}

void embed_planes(EmbedShape shape, EmbedArguments arguments, const Launcher& launch) {
  shape.side.vector = widest_vector(shape.side, arguments.side,
                                    16 / scalar_bytes(shape.periods) | shape.side.axes[2].period);
  arguments.runs = runs_of(shape.side, shape.stored ? &SideAxis::count : &SideAxis::period);
  arguments.parts =
      Divisor(divide_up(arguments.runs.count, EmbedShape::kRuns * EmbedShape::kThreads));
  launch({.name = shape.stored ? "halfwave_extract" : "halfwave_embed",
          .header = "kernels/passes/embed.cuh",
          .arguments_type = "passes::EmbedArguments",
          .body = "passes::embed<kShape>(arguments)",
          .shape_type = "passes::EmbedShape",
          .shape = fields(shape),
          .threads = EmbedShape::kThreads,
          .blocks = int64_t{arguments.planes.count()} * arguments.parts.value},
         &arguments);
}

void measure_planes(SideShape shape, MeasureArguments arguments, const Device& device,
                    const Launcher& launch) {
  shape.layout = Layout::kReal;
  shape.scaled = shape.multiplied = false;
  for (SideAxis& axis : shape.axes) axis = {0, 1, axis.count, axis.count, axis.cut};
  shape.vector = widest_vector(shape, arguments.side, 16 / shape.column_bytes());
  arguments.runs = runs_of(shape, &SideAxis::count);
  MeasureShape own{shape};
  if (own.batches(arguments.runs.count) > 4) own.threads = 256;
  const int planes = arguments.planes.count();
  arguments.parts =
      Divisor(std::clamp(kMostPartialSizes / planes, 1, own.batches(arguments.runs.count)));
  arguments.grid = planes * arguments.parts.value;
  if (arguments.selection.any != nullptr)
    arguments.grid = lesser(arguments.grid, 4 * device.multiprocessors);
  KernelCall call = small_call("halfwave_measure", "passes::MeasureArguments",
                               "passes::measure<kShape>(arguments)", own.threads, arguments.grid);
  call.shape_type = "passes::MeasureShape";
  call.shape = fields(own);
  launch(call, &arguments);
  if (arguments.parts.value == 1) return;
  launch(small_call("halfwave_join_parts", "passes::MeasureArguments",
                    "passes::join_parts(arguments)", 32, planes),
         &arguments);
}

void size_results(const LevelArguments& arguments, const Launcher& launch) {
  launch(small_call("halfwave_size_results", "passes::LevelArguments",
                    "passes::size_results(arguments)", 32 * kResultsABlock,
                    divide_up(arguments.planes.count(), kResultsABlock)),
         &arguments);
}

void report_levels(const LevelArguments& arguments, bool in_doubles, const Launcher& launch) {
  constexpr std::array kBodies{"passes::report_levels<32, float>(arguments)",
                               "passes::report_levels<32, double>(arguments)",
                               "passes::report_levels<512, float>(arguments)",
                               "passes::report_levels<512, double>(arguments)"};
  const bool many = arguments.parts > 512;
  KernelCall call = small_call("halfwave_report_levels", "passes::LevelArguments",
                               kBodies[2 * int{many} + int{in_doubles}], many ? 512 : 32,
                               arguments.planes.count());
  call.key.push_back(int{in_doubles});
  launch(call, &arguments);
}

int multiply_spectra(ProductShape shape, ProductArguments arguments, int most_parts,
                     const Device& device, const Launcher& launch) {
  const Plane count = arguments.count;
  const int widest = shape.result == Scalar::kFp64 || shape.measures ? 2 : 4;
  const auto tile = [&](int extent) { return extent <= 2 ? extent : widest; };
  shape.outers = tile(count.outer);
  shape.inners = tile(count.inner);
  // A thread with few planes takes more frequencies.
  int64_t bits = arguments.frequencies | (shape.outers * shape.inners > 4 ? 1 : 4);
  const auto admit = [&](const PlaneArray& array, Scalar element) {
    const int64_t bytes = static_cast<int64_t>(reinterpret_cast<uintptr_t>(array.data) % 16) |
                          array.outer | array.group | array.inner | 16;
    bits |= (bytes & -bytes) / (2 * scalar_bytes(element));
  };
  admit(arguments.factors.first, shape.first);
  admit(arguments.result, shape.result);
  admit(arguments.factors.second, shape.second);
  shape.vector = static_cast<int>(bits & -bits);

  Planes& tiles = arguments.tiles;
  tiles = {Divisor(divide_up(count.outer, shape.outers)), count.group,
           Divisor(divide_up(count.inner, shape.inners))};
  arguments.parts = std::min({divide_up(arguments.frequencies, 32 * shape.vector), most_parts,
                              divide_up(1 << 30, tiles.count())});
  tiles.groups *= arguments.parts;
  arguments.grid = lesser(divide_up(tiles.count(), ProductShape::kThreads / 32),
                          (arguments.selection.any != nullptr ? 8 : 256) * device.multiprocessors);
  launch({.name = "halfwave_spectra_product",
          .header = "kernels/passes/products.cuh",
          .arguments_type = "passes::ProductArguments",
          .body = "passes::SpectraProduct<kShape>::run(arguments)",
          .shape_type = "passes::ProductShape",
          .shape = fields(shape),
          .threads = ProductShape::kThreads,
          .starts_early = true,
          .blocks = arguments.grid},
         &arguments);
  return arguments.parts;
}

}  // namespace halfwave::passes

#include "kernels/dense/launch.h"

#include <algorithm>

namespace halfwave {
namespace {

class Schedule {
 public:
  Schedule(const DenseTask& task, const DenseTensors& tensors, const Launcher& launch)
      : task_(task), tensors_(tensors), launch_(launch), workspace_(task) {}

  void run() {
    find_scales();
    for_each_chunk(task_.problem.groups, pass_.groups, [&](Range groups) {
      chunk_.groups = groups;
      for_each_chunk(task_.made(), pass_.channels, [&](Range channels) {
        chunk_.channels = channels;
        make_channels();
      });
    });
  }

 private:
  void find_scales() {
    const Problem& problem = task_.problem;
    scales_.signal = signal_sets(task_, pass_.source(), tensors_.source);
    if (transforms_filters_) scales_.filters = filter_sets(task_, tensors_.filters.data);
    if (makes_filters_) scales_.input = signal_sets(task_, Role::kInput, tensors_.input);
    scales_.top = pass_.peak_exponent();
    scales_.checksums = tensors_.checksums;
    const int64_t signal_blocks = int64_t{scales_.signal.count} * scales_.signal.parts;
    const int64_t input_blocks = int64_t{scales_.input.count} * scales_.input.parts;
    scales_.signal_exponents = static_cast<int*>(at(workspace_.scales));
    scales_.input_exponents = scales_.signal_exponents + scales_.signal.count;
    scales_.sum_exponents = scales_.input_exponents + scales_.signal.count;
    scales_.filter_exponents =
        static_cast<int*>(tensors_.filter_space) + workspace_.filter_exponents / 4;
    scales_.signal_peaks = reinterpret_cast<Word*>(scales_.sum_exponents + problem.groups);
    scales_.input_peaks = scales_.signal_peaks + signal_blocks;
    launch_(measure_call(scalar_of(problem.dtype),
                         scales_.filters.count + signal_blocks + input_blocks),
            &scales_);
    launch_(balance_call(problem.groups), &scales_);
  }

  void make_channels() {
    const int64_t filter_rows = task_.summed() * task_.depth(Role::kTaps);
    const Spectra filters = spectra(tensors_.filter_space, filter_rows, chunk_.channels.count);
    Spectra sums = spectra(at(workspace_.sums), filter_rows, chunk_.channels.count);
    sums.lines *= pass_.slices;

    for_each_chunk(task_.all_tiles(), pass_.tiles, [&](Range tiles) {
      chunk_.tiles = tiles;
      const Spectra source =
          spectra(at(0), tiles.count * task_.depth(pass_.source()), task_.summed());
      const Spectra result = spectra(
          at(workspace_.result), tiles.count * task_.depth(pass_.result()), chunk_.channels.count);
      // The source goes first, while its measuring has left it in the cache. All of it, once made,
      // serves every range of channels.
      if (chunk_.channels.first == 0 || tiles.count < task_.all_tiles()) {
        transform(DenseStep::kFft, pass_.source(), tensors_.source,
                  {.exponents = exponents(scales_.signal_exponents),
                   .spectra = source,
                   .norms = source_norms()});
      }
      if (transforms_filters_ && tiles.first == 0) {
        transform(DenseStep::kFftFilter, Role::kTaps, tensors_.filters,
                  {.exponents = exponents(scales_.signal_exponents),
                   .spectra = filters,
                   .norms = filter_norms()});
      }
      if (makes_result_) make_result(source, filters, result);
      if (makes_filters_) {
        transform(DenseStep::kFft, Role::kInput, tensors_.input,
                  {.exponents = exponents(scales_.input_exponents),
                   .spectra = result,
                   .norms = result_norms()});
        multiply(Product::kFilterGradient, {.left = source,
                                            .right = result,
                                            .result = sums,
                                            .slices = Divisor(pass_.slices),
                                            .accumulate = tiles.first > 0});
        if (tiles.first + tiles.count < task_.all_tiles()) join_taps_levels({});
      }
    });

    if (!makes_filters_) return;
    DenseExponents by_group = exponents(scales_.sum_exponents);
    by_group.item_stride = 0;
    NormMatrix sum_norms = filter_norms();
    sum_norms.norms = static_cast<PlaneNorms*>(at(workspace_.sum_norms));
    transform(DenseStep::kIfftFilter, Role::kTaps, tensors_.filter_gradient,
              {.exponents = by_group, .spectra = sums, .norms = sum_norms});
    join_taps_levels(sum_norms);
  }

  void make_result(const Spectra& source, const Spectra& filters, const Spectra& result) const {
    if (!task_.sums_few()) {
      multiply(pass_.backward ? Product::kInputGradient : Product::kOutput,
               {.left = source, .right = filters, .result = result});
    }
    const std::byte* const bias = tensors_.bias.data;
    transform(
        task_.sums_few() ? DenseStep::kIfftProducts : DenseStep::kIfft, pass_.result(),
        tensors_.result,
        {.exponents = exponents(scales_.signal_exponents),
         .spectra = task_.sums_few() ? source : result,
         .filters = filters,
         .bias = bias != nullptr ? bias + first_channel() * task_.problem.dtype.bytes() : bias,
         .norms = result_norms()});
    const int64_t made = task_.made();
    join_levels({.left = source_norms(),
                 .right = filter_norms(),
                 .product = result_norms(),
                 .levels = {tensors_.levels, 3 * task_.problem.groups * made, 3 * made, 3},
                 .rows = static_cast<int>(chunk_.tiles.count),
                 .terms = static_cast<int>(task_.summed()),
                 .exponents = exponents(scales_.signal_exponents),
                 .first_tile = static_cast<int>(chunk_.tiles.first),
                 .item_tiles = static_cast<int>(pass_.tiling.count()),
                 .top = scales_.top});
  }

  // Adds the present tiles' terms. The sums' own norms come with the last.
  void join_taps_levels(const NormMatrix& sums) const {
    const int64_t made = task_.made();
    join_levels({.left = source_norms(),
                 .right = result_norms(),
                 .product = sums,
                 .levels = {tensors_.taps_levels, 3 * made, 3 * task_.summed() * made, 3},
                 .rows = static_cast<int>(task_.summed()),
                 .terms = static_cast<int>(chunk_.tiles.count),
                 .of_taps = true,
                 .accumulate = chunk_.tiles.first > 0});
  }

  void join_levels(LevelArguments arguments) const {
    if (!task_.checked) return;
    const PlaneIndex first{arguments.first_tile, static_cast<int>(chunk_.groups.first),
                           static_cast<int>(chunk_.channels.first)};
    arguments.levels.data =
        static_cast<float*>(arguments.levels.data) + arguments.levels.offset(first);
    arguments.columns = static_cast<int>(chunk_.channels.count);
    arguments.column_blocks = Divisor(divide_up(arguments.columns, 32));
    arguments.row_blocks = Divisor(divide_up(arguments.rows, LevelArguments::kRows));
    launch_(levels_call(int64_t{chunk_.groups.count} * arguments.row_blocks.value *
                            arguments.column_blocks.value,
                        task_.problem.rank == 3),
            &arguments);
  }

  [[nodiscard]] NormMatrix norms(void* memory, int64_t count, Role role, int64_t channels) const {
    const auto planes = static_cast<int>(task_.depth(role));
    return {static_cast<PlaneNorms*>(memory), static_cast<int>(count) * planes,
            static_cast<int>(channels), planes};
  }
  [[nodiscard]] NormMatrix source_norms() const {
    return norms(at(workspace_.source_norms), chunk_.tiles.count, pass_.source(), task_.summed());
  }
  // The input's take their place for the filter's gradient.
  [[nodiscard]] NormMatrix result_norms() const {
    return norms(at(workspace_.result_norms), chunk_.tiles.count, pass_.result(),
                 chunk_.channels.count);
  }
  [[nodiscard]] NormMatrix filter_norms() const {
    return norms(static_cast<char*>(tensors_.filter_space) + workspace_.filter_norms,
                 task_.summed(), Role::kTaps, chunk_.channels.count);
  }

  void transform(DenseStep step, Role role, TensorView tensor, DenseArguments arguments) const {
    DenseChunk chunk = chunk_;
    if (role == pass_.source()) chunk.channels = {0, task_.summed()};
    arguments.planes = role == Role::kTaps ? filter_planes(task_, tensor.data, chunk)
                                           : signal_planes(task_, role, tensor, chunk,
                                                           writes_padded(task_, step, role));
    arguments.checksums = tensors_.checksums;
    const TransformKernel kernel =
        dense_transform(task_, step, role, role != Role::kTaps && tensor.channels_last());
    arguments.blocks_per_row =
        Divisor(divide_up<int>(chunk.channels.count, kQuad * kernel.shape.quads));
    arguments.rows = Divisor(arguments.spectra.rows);
    const int64_t blocks =
        int64_t{chunk.groups.count} * arguments.rows.value * arguments.blocks_per_row.value;
    if (step == DenseStep::kFftFilter && tensors_.checksums.of_spectra != nullptr) {
      arguments.refresh = {scales_.filters.count, static_cast<int>(blocks)};
      return launch_(refresh_call(kernel), &arguments);
    }
    launch_(transform_call(kernel, blocks), &arguments);
  }

  void multiply(Product product, ProductArguments arguments) const {
    const ProductShape shape = dense_product(task_, product);
    const int taps = shape.over_rows() ? shape.depth.taps : 1;
    arguments.tiles_across = Divisor(divide_up(arguments.result.quads, shape.quads()));
    arguments.tiles_down = Divisor(divide_up(arguments.result.rows / taps, shape.rows()));
    arguments.runs = Divisor(pass_.points() / 2 / kProductRun);
    const int64_t blocks = int64_t{chunk_.groups.count} * arguments.runs.value *
                           arguments.slices.value * arguments.tiles_down.value * taps *
                           arguments.tiles_across.value;
    launch_(product_call(shape, blocks), &arguments);
  }

  [[nodiscard]] void* at(int64_t offset) const {
    return static_cast<char*>(tensors_.workspace) + offset;
  }

  [[nodiscard]] Spectra spectra(void* elements, int64_t rows, int64_t channels) const {
    const int64_t quads = divide_up(channels, kQuad);
    return {elements, static_cast<int>(chunk_.groups.count * rows * quads), static_cast<int>(rows),
            static_cast<int>(quads)};
  }

  [[nodiscard]] int64_t first_channel() const {
    return chunk_.groups.first * task_.made() + chunk_.channels.first;
  }

  [[nodiscard]] DenseExponents exponents(const int* by_item) const {
    return {by_item + chunk_.groups.first, scales_.filter_exponents + first_channel(),
            static_cast<int>(task_.problem.groups), static_cast<int>(task_.made())};
  }

  const DenseTask& task_;
  const DensePass& pass_ = task_.pass;
  const DenseTensors& tensors_;
  const Launcher& launch_;
  DenseWorkspace workspace_;
  bool makes_result_ = tensors_.result.data != nullptr;
  bool transforms_filters_ = tensors_.filters.data != nullptr;
  bool makes_filters_ = tensors_.filter_gradient.data != nullptr;
  ScaleArguments scales_;
  DenseChunk chunk_{};
};

}  // namespace

void run_dense(const DenseTask& task, const DenseTensors& tensors, const Launcher& launch) {
  Schedule(task, tensors, launch).run();
}

}  // namespace halfwave

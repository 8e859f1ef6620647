// The gradient of a depthwise filter, as direct sums on tensor cores. For each of its rows i,
//
//   G_i = x[rows + i, :]^T dy[rows, :]        dw[i][j] = sum over n of G_i[n + j, n]
//
// Only a band of G_i is wanted, and all the blocks at one distance from the diagonal add into the
// same registers. A block of threads makes a few rows of each of its filters. The bias's gradient
// is the same with ones for x. In a stack, a warp makes one depth of the filter from all the
// planes.
#pragma once

#include "kernels/device/reduce.cuh"
#include "kernels/toeplitz/traffic.cuh"

namespace halfwave {

template <ToeplitzShape S>
class ToeplitzGradient {
 public:
  HW_INLINE explicit ToeplitzGradient(const ToeplitzArguments& arguments) : arguments_(arguments) {}

  HW_INLINE void run() const {
    if (S.repairs && sum_.flag({0, own_.channel, 0}, 0) == Flag::kRight) return;
    auto traffic = traffic_of<S>(arguments_);
    traffic.start(own_.first_batch());
    // A tensor core cuts its sums short, which would add up over many tiles.
    Band totals;
    float bias_total = 0;
    for (TileBatch batch = own_.first_batch(); own_.exists(batch); batch = own_.after(batch)) {
      traffic.await(batch);
      HW_ROLLED
      for (int plane = 0; plane < S.tiles.planes; ++plane) {
        Band band;
        bias_total += multiply_parts(plane, band);
        if (plane + 1 == S.tiles.planes) traffic.release(own_.after(batch));
        if (!add_if_finite(totals, band)) add_term_by_term(batch, plane);
      }
    }
    sum_diagonals(totals);
    if constexpr (S.grad_bias) {
      bias_total = over_lanes<4>(bias_total, Plus{});
      if (lane() == 0) own_taps(own_.warp)[kBiasPlace] = bias_total;
    }
    ptx::sync_block();
    if (own_.has_channel()) store();
    if (S.repairs && arguments_.parts != nullptr) add_slices_if_last();
  }

 private:
  using Own = WarpTiles<S>;
  static constexpr TileLayout kWindow = Own::kWindow;
  static constexpr TileLayout kTile = Own::kTile;
  static constexpr int kRows = S.tiles.group_rows;
  static constexpr int kFragments = S.fragments();
  static constexpr int kBandWords = S.band_words();
  static constexpr int kBiasPlace = kBandWords - 1;  // No tap reaches it.

  using Band = Accumulator[S.row_taps * kFragments];

  HW_INLINE float* own_taps(int warp) const {
    return reinterpret_cast<float*>(Own::filter_of(warp));
  }

  // These three return the sum of the lane's columns of the tiles, for the bias.

  HW_INLINE float multiply_parts(int plane, Band& band) const {
    float columns = 0;
    for_each_term<S.parts()>([&](int window_part, int tile_part) {
      // The sum runs over the row groups, so both operands are read transposed.
      const char* const windows = own_.windows(plane) + window_part * kWindow.part +
                                  lane() / 8 % 2 * 16 +
                                  Own::template group_start<kWindow>(lane() % 8 + lane() / 16 * 8);
      const char* const tiles = Own::tiles_of(S.stacked() ? plane : own_.warp) +
                                tile_part * kTile.part + lane() / 16 * 16 +
                                Own::template group_start<kTile>(lane() % 16);
      if constexpr (S.compact) {
        columns += multiply_planes(windows, tiles, band);
      } else {
        columns += multiply_tiles(windows, tiles, band);
      }
      // After the last of its order, the sum takes the units of the next.
      if (window_part == 0 || tile_part > 0) return;
      HW_UNROLL
      for (int i = 0; i < 4 * S.row_taps * kFragments; ++i) band[i / 4].at[i % 4] *= weight_of(1);
    });
    return columns;
  }

  HW_INLINE float multiply_tiles(const char* windows, const char* tiles, Band& band) const {
    // A lane gets two neighbouring groups in each word.
    const auto mask = [](int group) {
      return Own::is_idle(group) ? 0 : Own::is_idle(group + 1) ? 0xffffU : ~0U;
    };
    const Word masks[2] = {mask(lane() % 4 * 2), mask(lane() % 4 * 2 + 8)};
    Accumulator columns;
    Word gradients[kRows][4];
    HW_UNROLL
    for (int block = 0; block < S.tiles.blocks; ++block) {
      HW_UNROLL
      for (int row = 0; row < kRows && block % 2 == 0; ++row) {
        load(gradients[row], tiles + kTile.offset(row, 8 * block));
        HW_UNROLL
        for (int i = 0; i < 4; ++i) gradients[row][i] &= masks[i % 2];
      }
      HW_UNROLL
      for (int row = 0; row < kRows && S.grad_bias; ++row)
        add_columns(columns, gradients[row] + block % 2 * 2);
      HW_UNROLL
      for (int i = 0; i < (S.row_taps + kRows - 1) * kFragments; ++i) {
        const int row = i / kFragments;
        Word samples[4];
        load(samples, windows + kWindow.offset(row, 8 * block + 16 * (i % kFragments)));
        HW_UNROLL
        for (int own_row = 0; own_row < kRows; ++own_row) {
          if (row < own_row || row - own_row >= S.row_taps) continue;
          ptx::mma<S.operand(), 16>(band[i - own_row * kFragments].at, samples,
                                    gradients[own_row] + block % 2 * 2);
        }
      }
    }
    return columns.at[0] + columns.at[1];
  }

  // A compact plane's G_i is made whole, a fragment for each block of dy.
  HW_INLINE float multiply_planes(const char* windows, const char* tiles, Band& band) const {
    static_assert(!S.compact || kFragments <= 2, "one load takes a row of dy");
    const int top = own_.first_tap.row + sum_.down.first;
    Accumulator columns;
    Word gradients[kRows][4];
    HW_UNROLL
    for (int row = 0; row < S.row_taps + kRows - 1; ++row) {
      if (row < kRows) load(gradients[row], tiles + kTile.offset(row));
      HW_UNROLL
      for (int block = 0; block < kFragments && row < kRows; ++block)
        add_columns(columns, gradients[row] + 2 * block);
      if (static_cast<unsigned>(top + row) >= S.window.rows) continue;
      Word samples[4];
      load(samples, windows + (top + row) * kWindow.pitch);
      HW_UNROLL
      for (int i = 0; i < S.row_taps * kFragments; ++i) {
        const int own_row = row - i / kFragments;
        if (own_row >= 0 && own_row < kRows)
          ptx::mma<S.operand(), 16>(band[i].at, samples, gradients[own_row] + i % kFragments * 2);
      }
    }
    // A gradient that is not finite spoils even the taps that bring it only padding.
    const float sum = columns.at[0] + columns.at[1];
    band[0].at[0] += 0 * sum;
    return sum;
  }

  static HW_INLINE void load(Word* blocks, const char* row) {
    ptx::load_blocks<true>(blocks, reinterpret_cast<const Word*>(row));
  }

  static HW_INLINE void add_columns(Accumulator& columns, const Word* gradients) {
    const Word one = ptx::pack<S.operand()>(1, 1);
    const Word ones[4] = {one, one, one, one};
    ptx::mma<S.operand(), 16>(columns.at, ones, gradients);
  }

  // Visits each `stride`-th of the block's taps, with its place among a warp's.
  template <class Visit>
  HW_INLINE void for_each_tap(int first, int stride, Visit visit) const {
    const int rows = lesser(S.row_taps, sum_.down.results - own_.first_tap.row);
    HW_ROLLED
    for (int i = first; i < rows * sum_.across.results; i += stride) {
      int row = i;
      const int column = arguments_.taps_across.split(row);
      visit(Position{own_.first_tap.depth, own_.first_tap.row + row, column},
            row * kBandWords + column);
    }
  }

  // The zeros beyond the gradient's edge make NaNs of samples that are not finite.
  HW_INLINE void add_term_by_term(TileBatch batch, int plane) const {
    const PlaneSum<S.format, DeviceIo> operands(sum_, {0, own_.channel, 0});
    for_each_tap(lane(), 32, [&](Position tap, int place) {
      float& total = own_taps(own_.warp)[place];
      HW_ROLLED
      for (int row = 0; row < S.tiles.count * S.height() && !is_nan(total); ++row) {
        auto [exists, item, at] = own_.tile(batch, row / S.height());
        if (S.stacked()) at.depth += plane - own_.warp;
        at.row += row % S.height() * S.row_step;
        exists &= at.depth < sum_.depth.taps && at.row < sum_.down.taps;
        const int end = lesser(at.column + S.width(), sum_.across.taps);
        float sum = 0;
        for (; exists && at.column < end; ++at.column) {
          float sample[1] = {};
          operands.gather(item, tap, at, sample);
          sum += sample[0] * operands.tap(item, at);
        }
        total += sum;
      }
    });
  }

  // Each band is stored by its columns, so that lanes with neighbouring taps read neighbouring
  // words.
  HW_INLINE void sum_diagonals(const Band& totals) const {
    constexpr int kPitch = S.diagonals_pitch();
    float* const matrices = reinterpret_cast<float*>(Own::memory_of(own_.warp));
    ptx::sync_warp();
    HW_UNROLL
    for (int i = 0; i < 4 * S.row_taps * kFragments; ++i) {
      const int row = i / 4 * 16 + i / 2 % 2 * 8 + lane() / 4;
      matrices[(lane() % 4 * 2 + i % 2) * kPitch + row] = totals[i / 4].at[i % 4];
    }
    ptx::sync_warp();
    for_each_tap(lane(), 32, [&](Position tap, int place) {
      const float* const matrix = matrices + (tap.row - own_.first_tap.row) * 16 * kFragments;
      const int lag = arguments_.lead + tap.column * arguments_.dilation_across;
      float sum = 0;
      HW_UNROLL
      for (int n = 0; n < (S.compact ? S.width() : 8); ++n) {
        if (!S.compact || static_cast<unsigned>(lag + n) < 16)
          sum += matrix[n % 8 * kPitch + n / 8 * 16 + lag + n];
      }
      own_taps(own_.warp)[place] += sum;
    });
  }

  HW_INLINE int taps() const {
    return sum_.depth.results * sum_.down.results * sum_.across.results;
  }
  HW_INLINE float* slice_start(int slice) const {
    return arguments_.parts + 1LL * slice * own_.channels() * (taps() + S.grad_bias);
  }
  HW_INLINE float* part_of(int slice) const {
    return slice_start(slice) + 1LL * own_.channel * taps();
  }
  HW_INLINE void store_tap(Position tap, float total) const {
    const SumTensor& result = sum_.result.values;
    store_scalar<S.format.result>(result.data, result.offset({0, own_.channel, 0}, tap), total);
  }

  // The warps that share a channel add their sums up.
  HW_INLINE void store() const {
    constexpr int kWorkers = S.workers();
    const int thread = ptx::thread_index() % (32 * kWorkers);
    const auto total = [&](int place) {
      float sum = 0;
      HW_UNROLL
      for (int i = 0; i < kWorkers; ++i) sum += own_taps(kWorkers == 1 ? own_.warp : i)[place];
      return sum;
    };
    for_each_tap(thread, 32 * kWorkers, [&](Position tap, int place) {
      if (arguments_.parts == nullptr) return store_tap(tap, total(place));
      part_of(own_.slice)[(tap.depth * sum_.down.results + tap.row) * sum_.across.results +
                          tap.column] = total(place);
    });
    if (!S.grad_bias || thread + own_.first_tap.row + own_.first_tap.depth > 0) return;
    if (arguments_.parts == nullptr)
      return store_scalar<S.format.result>(arguments_.grad_bias, own_.channel, total(kBiasPlace));
    slice_start(own_.slice)[1LL * own_.channels() * taps() + own_.channel] = total(kBiasPlace);
  }

  // A launch for this would mostly find nothing to do. The order of the sum is fixed all the same.
  HW_INLINE void add_slices_if_last() const {
    const int slices = arguments_.slices.value;
    int& finished = *reinterpret_cast<int*>(ptx::shared_memory());
    ptx::fence();
    ptx::sync_block();
    if (ptx::thread_index() == 0)
      finished = ptx::atomic_add(sum_.list.places + own_.channel, 1) + 1;
    ptx::sync_block();
    if (finished < slices * arguments_.row_chunks.value * arguments_.depth_chunks.value) return;
    ptx::fence();
    const int columns = sum_.across.results;
    for (int i = ptx::thread_index(); i < taps(); i += 32 * S.warps) {
      float total = 0;
      HW_UNROLL_4
      for (int slice = 0; slice < slices; ++slice) total += part_of(slice)[i];
      store_tap({i / columns / sum_.down.results, i / columns % sum_.down.results, i % columns},
                total);
    }
  }

  const ToeplitzArguments& arguments_;
  const DirectSum& sum_ = arguments_.sum;
  const Own own_{arguments_};
};

}  // namespace halfwave

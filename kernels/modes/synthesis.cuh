// From the lowest modes to samples: the transpose of analysis.cuh. Each warp works alone, and the
// table's columns are permuted so that a lane's results are neighbours.
#pragma once

#include "kernels/device/complex.cuh"
#include "kernels/modes/rows.cuh"

namespace halfwave::modes {

template <ModesShape S>
class Synthesis {
 public:
  HW_INLINE explicit Synthesis(const ModesArguments& arguments)
      : arguments_(arguments),
        job_(arguments),
        modes_(reinterpret_cast<const Z*>(arguments.modes) +
               job_.plane * arguments.down_modes * arguments.across_modes),
        columns_(ptx::shared_memory() +
                 ptx::thread_index() / 32 * S.down * S.across * Columns::kWords) {}

  HW_INLINE void run() {
    if (job_.plane >= arguments_.planes) return;
    const int exponent = find_exponent();
    read_modes(power_of_two(-exponent));
    const float bias =
        arguments_.bias == nullptr ? 0 : arguments_.bias[job_.plane % arguments_.channels];
    // The factor may be out of range where the product is not.
    const float first = arguments_.gain * power_of_two(exponent >> 1);
    const float second = power_of_two(exponent - (exponent >> 1));
    HW_ROLLED
    for (int tile = job_.first_tile; tile < job_.end_tile; ++tile) {
      const Own rows[2] = {{arguments_, job_.plane, tile, 0}, {arguments_, job_.plane, tile, 1}};
      const RowModes modes = multiply_down(tile, rows);
      HW_ROLLED
      for (int chunk = 0; chunk < arguments_.chunks; ++chunk)
        multiply_across(modes, rows, chunk, [&](float sum) { return sum * first * second + bias; });
    }
  }

 private:
  using Z = Point<float>;
  using Own = Row<S>;
  using Columns = FragmentB<S.operand, 2 * kDownModes>;
  using RowModes = FragmentA<S.operand, 8 * S.across>;

  HW_INLINE int find_exponent() const {
    float peak = 0;
    HW_UNROLL_4
    for (int i = lane(); i < arguments_.down_modes * arguments_.across_modes; i += 32)
      peak = ptx::max_magnitude(ptx::max_magnitude(peak, modes_[i].re), modes_[i].im);
    return scale_exponent(ptx::warp_max(__builtin_bit_cast(Word, peak)), arguments_.top);
  }

  HW_INLINE Z mode(int down, int across, float scale) const {
    Values<Scalar::kFp32, 2> parts;
    parts.load_if(down < arguments_.down_modes && across < arguments_.across_modes,
                  modes_ + down * arguments_.across_modes + across);
    return Z{parts.get(0), parts.get(1)} * scale * weight_of(arguments_, across);
  }

  // A pair of a table's columns are a mode's cosine and sine, so a pair here is what those multiply
  // to give a real part, or an imaginary one.
  HW_INLINE void read_modes(float scale) {
    HW_UNROLL
    for (int block = 0; block < S.across; ++block) {
      if constexpr (S.line()) line_[block] = mode(0, block * kAcrossModes + quarter(), scale);
      HW_UNROLL
      for (int down = 0; down < S.down; ++down) {
        Columns columns;
        HW_UNROLL
        for (int half = 0; half < 2; ++half) {
          const Z z = mode(down * kDownModes + 4 * half + quarter(),
                           block * kAcrossModes + lane_row() / 2, scale);
          const bool imaginary = lane_row() % 2 == 1;
          columns.set(half, imaginary ? z.im : z.re, imaginary ? z.re : -z.im);
        }
        columns_.put(down * S.across + block, columns);
      }
    }
  }

  HW_INLINE RowModes multiply_down(int tile, const Own (&rows)[2]) const {
    const Table<FragmentA<S.operand, 2 * kDownModes>> table{arguments_.down_table};
    Accumulator sums[S.across];
    HW_UNROLL
    for (int down = 0; down < S.down; ++down) {
      const auto waves = table.get(tile * S.down + down);
      HW_UNROLL
      for (int block = 0; block < S.across; ++block)
        add_term(sums[block], waves, columns_.get(down * S.across + block), 0);
    }
    RowModes modes;
    HW_UNROLL
    for (int i = 0; i < 2 * S.across; ++i) {
      const float* const own = sums[i / 2].at + i % 2 * 2;
      Z z = S.line() ? line_[i / 2] : Z{own[0], own[1]};
      if constexpr (Own::kHasPhase) z = z * rows[i % 2].phase(i / 2 * kAcrossModes + quarter());
      modes.set(i, z.re, z.im);
    }
    return modes;
  }

  template <class Finish>
  HW_INLINE void multiply_across(const RowModes& modes, const Own (&rows)[2], int chunk,
                                 Finish finish) const {
    constexpr int kBlocks = kChunk / 8;
    const Table<FragmentB<S.operand, 8 * S.across>> table{arguments_.across_table};
    float samples[2][kRun];
    for_each_product<kBlocks, (S.across > 16 ? 2 : kBlocks)>(
        [&](int) { return modes; }, [&](int block) { return table.get(chunk * kBlocks + block); },
        [&](int block, const Accumulator& sums) {
          HW_UNROLL
          for (int i = 0; i < 4; ++i) samples[i / 2][2 * block + i % 2] = finish(sums.at[i]);
        });
    HW_UNROLL
    for (int i = 0; i < 2 * kRun / Own::kLoaded; ++i)
      store(rows[i % 2], chunk, i / 2, samples[i % 2] + i / 2 * Own::kLoaded);
  }

  static HW_INLINE void store(const Own& row, int chunk, int piece, const float* samples) {
    char* const address = row.address(chunk, piece);
    const bool whole = row.has_all(chunk, piece);
    Own::Piece::of(samples).store_if(whole, address);
    if constexpr (!S.aligned) {
      if (whole || !row.has_any(chunk, piece)) return;
      HW_UNROLL
      for (int i = 0; i < Own::kLoaded; ++i) {
        Values<S.data, 1>::of(samples + i)
            .store_if(row.has(row.column(chunk, piece) + i), address + i * Own::kBytes);
      }
    }
  }

  const ModesArguments& arguments_;
  const WarpJob job_;
  const Z* modes_;
  FragmentArray<Columns, greater(S.down, 1) * S.across, S.modes_in_registers()> columns_;
  Z line_[S.across] = {};
};

}  // namespace halfwave::modes

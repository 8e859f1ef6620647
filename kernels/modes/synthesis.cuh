// From the lowest modes to samples: the transpose of analysis.cuh. Each warp works alone, and the
// table's columns are permuted so that a lane's results are neighbours.
#pragma once

#include "kernels/modes/rows.cuh"

namespace halfwave::modes {

// One job.
template <ModesShape S>
class Synthesis {
 public:
  static HW_INLINE void run(const ModesArguments& arguments) {
    const Word* const tables = start_tables<S>(arguments);
    ptx::finish_copies();
    ptx::sync_block();
    for (WarpJob<S> job(arguments); job.plane < arguments.planes; job.advance(arguments))
      Synthesis(arguments, job, tables).synthesise();
  }

 private:
  using Z = Point<float>;
  using Own = Row<S>;
  using Columns = FragmentB<S.operand, 2 * kDownModes>;
  using RowModes = FragmentA<S.operand, 8 * S.across>;
  // The modes that a lane gives the tensor cores.
  static constexpr int kOwnModes = S.across * greater(2 * S.down, 1);

  HW_INLINE Synthesis(const ModesArguments& arguments, const WarpJob<S>& job, const Word* tables)
      : arguments_(arguments), job_(job), tables_(tables), columns_(warp_memory<S>()) {}

  HW_INLINE void synthesise() {
    int item = job_.plane;
    const float bias =
        arguments_.bias == nullptr ? 0 : arguments_.bias[arguments_.channels.split(item)];
    const int exponent = read_modes();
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

  static HW_INLINE int across_mode(int own) {
    return own % S.across * kAcrossModes + (S.line() ? quarter() : lane_row() / 2);
  }

  HW_INLINE Z own_mode(int own) const {
    const int down = S.line() ? 0 : own / S.across * 4 + quarter();
    const Z* const modes = reinterpret_cast<const Z*>(arguments_.modes) +
                           1LL * job_.plane * arguments_.down_modes * arguments_.across_modes;
    Values<Scalar::kFp32, 2> parts;
    parts.load_if(down < arguments_.down_modes && across_mode(own) < arguments_.across_modes,
                  modes + down * arguments_.across_modes + across_mode(own));
    return {parts.get(0), parts.get(1)};
  }

  // A pair of the table's columns are a mode's cosine and sine, so a pair here is what those
  // multiply to give a real part, or an imaginary one. Returns the exponent of their scale.
  HW_INLINE int read_modes() {
    Z modes[kOwnModes];
    float peak = 0;
    HW_UNROLL
    for (int own = 0; own < kOwnModes; ++own) {
      modes[own] = own_mode(own);
      peak = ptx::max_magnitude(ptx::max_magnitude(peak, modes[own].re), modes[own].im);
    }
    const int exponent =
        scale_exponent(ptx::warp_max(__builtin_bit_cast(Word, peak)), arguments_.top);
    const auto scaled = [&](int own) {
      const Z z = S.modes_in_registers() ? modes[own] : own_mode(own);
      return z * power_of_two(-exponent) * weight_of(arguments_, across_mode(own));
    };
    HW_UNROLL
    for (int block = 0; block < S.across; ++block) {
      if constexpr (S.line()) line_[block] = scaled(block);
      HW_UNROLL
      for (int down = 0; down < S.down; ++down) {
        Columns columns;
        HW_UNROLL
        for (int half = 0; half < 2; ++half) {
          const Z z = scaled((2 * down + half) * S.across + block);
          const bool imaginary = lane_row() % 2 == 1;
          columns.set(half, imaginary ? z.im : z.re, imaginary ? z.re : -z.im);
        }
        columns_.put(down * S.across + block, columns);
      }
    }
    return exponent;
  }

  HW_INLINE RowModes multiply_down(int tile, const Own (&rows)[2]) const {
    const Table<FragmentA<S.operand, 2 * kDownModes>> table{tables_ + arguments_.across_words};
    Accumulator sums[S.across];
    HW_UNROLL
    for (int down = 0; down < S.down; ++down) {
      const auto waves = table.get(tile * S.down + down);
      HW_UNROLL
      for (int block = 0; block < S.across; ++block)
        add_products(sums[block], waves, columns_.get(down * S.across + block));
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
    const Table<FragmentB<S.operand, 8 * S.across>> table{tables_};
    float samples[2][kRun];
    for_each_product<kBlocks, (S.across * S.parts() > 16  ? 1
                               : S.across * S.parts() > 8 ? 2
                                                          : kBlocks)>(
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
  const WarpJob<S>& job_;
  const Word* tables_;
  FragmentArray<Columns, greater(S.down, 1) * S.across, S.modes_in_registers()> columns_;
  Z line_[S.across] = {};
};

}  // namespace halfwave::modes

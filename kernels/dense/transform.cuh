// Between a dense layer's planes and their spectra in main memory.
//
//   the FFT    half = rows plane          spectrum = half columns^T
//   the inverse FFT   half = spectrum columns    plane = rows^T half
//
// A warp has one warp tile of frequencies of the four planes of a quad, so each lane holds whole
// vectors, and no transposition lies between the transform and the matrix products. A line is the
// same with twiddles on `half`. The numbers are those of real_transform.cuh.
#pragma once

#include "kernels/dense/planes.cuh"
#include "kernels/dense/spectra.cuh"
#include "kernels/device/epilogue.cuh"
#include "kernels/device/levels.cuh"
#include "kernels/device/real_transform.cuh"

namespace halfwave {

struct DenseTables {
  const Word* rows;      // Warp tiles [FFT size, rows], transposed for the inverse FFT.
  const Word* columns;   // Row blocks, likewise.
  const Word* twiddles;  // [warp tile][block of columns], in fp32.
};

template <DenseShape S>
class DenseTransform {
 public:
  HW_INLINE DenseTransform(const DenseArguments& arguments, DenseTables tables,
                           int block = ptx::block_index())
      : arguments_(arguments), tables_(tables), tile_(arguments, block) {}

  HW_INLINE void run() {
    if constexpr (S.is_forward()) {
      tile_.load();
      ptx::sync_block();
      if (has_quad()) fft();
      if constexpr (S.levels) {
        ptx::sync_block();
        write_norms();
      }
    } else {
      start_ifft();
      RowsInRegisters rows;
      if constexpr (kHoldsRows) rows.template fill<S.threads()>(tables_.rows);
      ptx::sync_block();
      if constexpr (S.levels) write_norms();
      if (has_quad()) finish_ifft(rows);
      ptx::sync_block();
      tile_.store();
    }
  }

 private:
  static constexpr Scalar kOperand = S.operand;
  static constexpr int kParts = Complex4<kOperand>::kParts;
  static constexpr int kRowBlocks = S.fft_columns / 8;
  static constexpr int kBlocks = S.columns / 8;
  static constexpr int kPlanes = kQuad * S.quads;
  static constexpr int kDepth = 16 * S.warp_tiles();
  static constexpr int kRowTiles = divide_up(S.rows, 16);
  using RowFragment = FragmentA<kOperand, kDepth>;
  // The inverse FFT ends with this table, for which the spectra's registers are free by then.
  static constexpr bool kHoldsRows = kRowTiles * RowFragment::kWords / 32 <= 48;
  using RowsInRegisters = FragmentArray<RowFragment, kRowTiles, true>;

  HW_INLINE int all_quads() const { return divide_up(arguments_.planes.channels, kQuad); }
  HW_INLINE bool has_quad() const { return tile_.first_quad + quad_ < all_quads(); }
  // The last warp tile may be half empty.
  HW_INLINE bool has_frequency() const {
    return has_quad() && 8 * warp_tile_ + lane() / 4 < S.fft_rows / 2;
  }

  // This lane's frequencies are 8 apart: the two of each row block in turn. A lane that has none
  // gets another's, to read under zeros of the tables.
  template <int Parts>
  HW_INLINE SpectrumAddresses<S.run, Parts> elements(const Spectra& spectra, int row,
                                                     int quad) const {
    const int row_pair = lesser(8 * warp_tile_ + lane() / 8 * 2, S.fft_rows / 2 - 2);
    return {spectra, static_cast<unsigned>(row_pair * S.fft_columns + lane() % 8),
            static_cast<unsigned>((tile_.group * spectra.rows + row) * spectra.quads +
                                  lesser(quad, spectra.quads - 1))};
  }

  HW_INLINE Complex4<kOperand> load(const SpectrumAddresses<S.run, kParts>& elements, int index,
                                    int lines) const {
    Complex4<kOperand> element;
    HW_UNROLL
    for (int part = 0; part < kParts; ++part)
      ptx::load_if<16>(1, element.part[part], elements.at(8 * index, lines, part));
    return element;
  }

  HW_INLINE Accumulator twiddled(const Accumulator& z, int block) const {
    if constexpr (S.spacing == 0) return z;
    const auto factors =
        Table<Fragment<Scalar::kFp16, 4>>{tables_.twiddles}.get(warp_tile_ * kBlocks + block);
    Accumulator turned;
    HW_UNROLL
    for (int i = 0; i < 2; ++i) {
      const auto cosine = __builtin_bit_cast(float, factors.part[0][i]);
      const auto sine = __builtin_bit_cast(float, factors.part[0][i + 2]);
      turned.at[i] = z.at[i] * cosine - z.at[i + 2] * sine;
      turned.at[i + 2] = z.at[i] * sine + z.at[i + 2] * cosine;
    }
    return turned;
  }

  // Two blocks of a plane's columns, from `block` on, as the row blocks of its transpose.
  template <int Rows>
  HW_INLINE static void read_columns(const Word* plane, int block,
                                     FragmentB<kOperand, Rows>* row_blocks) {
    HW_UNROLL
    for (int i = 0; i < kParts * divide_up(Rows, 16); ++i) {
      const int part = i % kParts;
      const int top = i / kParts * 2;
      Word words[4];
      // The last rows may be only eight, which are then read twice.
      const int row = 8 * top + lane() % (top + 1 < Rows / 8 ? 16 : 8);
      ptx::load_blocks<true>(
          words, plane + part * S.part_words() + row * S.row_words() + 4 * (block + lane() / 16));
      HW_UNROLL
      for (int w = 0; w < 4; ++w) {
        if (top + w % 2 < Rows / 8) row_blocks[w / 2].part[part][top + w % 2] = words[w];
      }
    }
  }

  HW_INLINE void fft() const {
    const auto rows = Table<FragmentA<kOperand, S.rows>>{tables_.rows}.get(warp_tile_);
    FragmentA<kOperand, S.columns> halves[kQuad];
    HW_UNROLL
    for (int i = 0; i < kQuad * divide_up(kBlocks, 2); ++i) {
      const int block = i / kQuad * 2;
      FragmentB<kOperand, S.rows> row_blocks[2];
      read_columns<S.rows>(tile_.plane(quad_, i % kQuad), block, row_blocks);
      for_each_product<2, 2>([&](int) { return rows; }, [&](int b) { return row_blocks[b]; },
                             [&](int b, const Accumulator& z) {
                               if (block + b >= kBlocks) return;
                               halves[i % kQuad].set_pair(block + b, twiddled(z, block + b));
                             });
    }
    const auto out = elements<kParts>(arguments_.spectra, tile_.row, tile_.first_quad + quad_);
    Powers<true> powers[kQuad];
    HW_UNROLL
    for (int row_block = 0; row_block < kRowBlocks; ++row_block) {
      const auto columns = Table<FragmentB<kOperand, S.columns>>{tables_.columns}.get(row_block);
      Complex4<kOperand> pair[2];
      for_each_product<kQuad, kQuad>([&](int p) { return halves[p]; }, [&](int) { return columns; },
                                     [&](int p, const Accumulator& sums) {
                                       const Accumulator z = separate(sums);
                                       pair[0].set(p, z.at[0], z.at[1]);
                                       pair[1].set(p, z.at[2], z.at[3]);
                                       powers[p].add_energy(z.at[0] * z.at[0] + z.at[1] * z.at[1]);
                                       powers[p].add_energy(z.at[2] * z.at[2] + z.at[3] * z.at[3]);
                                     });
      HW_UNROLL
      for (int i = 0; i < 2 * kParts; ++i) {
        ptx::store_if<16>(has_frequency(), pair[i % 2].part[i / 2],
                          out.at(8 * (2 * row_block + i % 2), 0, i / 2));
      }
    }
    note_totals(powers);
  }

  template <bool Coherent>
  HW_INLINE void note_totals(const Powers<Coherent> (&planes)[kQuad]) const {
    const auto note_total = [&](int kind, float Powers<Coherent>::* sum) {
      const Energies own{planes[0].*sum, planes[1].*sum, planes[2].*sum, planes[3].*sum};
      const float total = warp_totals<true>(has_frequency() ? own : Energies{});
      if (lane() < kQuad)
        note(kind + warp_tile_, kQuad * quad_ + lane()) = __builtin_bit_cast(Word, total);
    };
    if constexpr (S.levels) note_total(kSquaresNote, &Powers<Coherent>::squares);
    if constexpr (S.levels && Coherent) note_total(kFourthsNote, &Powers<Coherent>::fourths);
  }

  // A thread takes a plane, once the block has synced.
  HW_INLINE void write_norms() const {
    constexpr float kPoints = S.fft_rows * S.fft_columns;
    constexpr bool kFilter = S.step == DenseStep::kFftFilter;
    // Planes share scales, so fp16's subnormals give each the noise of one that is this loud.
    constexpr float kQuietest = S.operand == Scalar::kSplit ? 0x1p-4F : 0x1p-14F;
    const int plane = ptx::thread_index();
    const int channel = kQuad * tile_.first_quad + plane;
    if (plane >= kPlanes || channel >= arguments_.planes.channels) return;
    const auto total = [&](int kind) {
      float sum = 0;
      HW_UNROLL
      for (int i = 0; i < S.warp_tiles(); ++i)
        sum += __builtin_bit_cast(float, note(kind + i, plane));
      return sum;
    };
    // Separating a spectrum doubles its energy, and the taps' tables are not normalised.
    constexpr float kEnergy = S.step == DenseStep::kIfftFilter ? kPoints / 4
                              : !S.is_forward()                ? 1
                              : kFilter                        ? 2 / kPoints
                                                               : 0.5F;
    const int shared = kFilter ? arguments_.exponents.by_channel[tile_.channel_index(plane)]
                               : tile_.item_exponent();
    const int exponent = S.is_forward() ? shared : static_cast<int>(note(0, plane));
    const bool all_zeros = shared <= kLeastExponent + 8;
    const float floor = all_zeros || S.step == DenseStep::kIfftFilter ? 0 : kQuietest;
    PlaneNorms norms{norm_of(kEnergy * total(kSquaresNote) + kPoints * floor * floor, exponent), 0};
    if constexpr (S.is_forward()) {
      constexpr float kWeight = kPoints * kEnergy * kEnergy / 2;
      norms.coherent = norm_of(ptx::square_root(kWeight * total(kFourthsNote)), exponent);
    }
    arguments_.norms.at(tile_.group, tile_.row, channel) = norms;
  }

  // Calls `use(row_block, plane, number)` for this lane's numbers of the spectra to invert.
  template <class Use>
  HW_INLINE void for_each_number(Use use) const {
    constexpr bool kProducts = S.step == DenseStep::kIfftProducts;
    constexpr bool kSums = S.step == DenseStep::kIfftFilter;
    const Spectra& spectra = arguments_.spectra;
    const int quad = tile_.first_quad + quad_;
    const auto source = elements<kSums ? 2 : kParts>(spectra, tile_.row, quad);
    const auto filters = elements<kParts>(arguments_.filters, 0, quad);
    HW_UNROLL
    for (int row_block = 0; row_block < kRowBlocks; ++row_block) {
      // Adding to -0 changes nothing, so the compiler drops the first sum.
      Accumulator numbers[kQuad];
      HW_UNROLL
      for (Accumulator& z : numbers) z = {{-0.F, -0.F, -0.F, -0.F}};
      HW_UNROLL
      for (int sign = 0; sign < 2; ++sign) {
        const int index = 2 * row_block + sign;
        if constexpr (kSums) {
          add_slices(source, index, numbers);
        } else if constexpr (kProducts) {
          add_products(load(source, index, 0), filters, index, numbers);
        } else {
          const Complex4<kOperand> element = load(source, index, 0);
          HW_UNROLL
          for (int p = 0; p < kQuad; ++p)
            read_number(element, p, numbers[p].at[2 * sign], numbers[p].at[2 * sign + 1]);
        }
      }
      HW_UNROLL
      for (int p = 0; p < kQuad; ++p) use(row_block, p, join(numbers[p]));
    }
  }

  // A filter's sums have the real parts in one Complex4 and the imaginary parts in the next.
  HW_INLINE void add_slices(const SpectrumAddresses<S.run, 2>& sums, int index,
                            Accumulator* numbers) const {
    HW_UNROLL
    for (int i = 0; i < 2 * S.terms; ++i) {
      Values<Scalar::kFp32, kQuad> values;
      values.load_if(true, sums.at(8 * index, i / 2 * (arguments_.spectra.lines / S.terms), i % 2));
      HW_UNROLL
      for (int p = 0; p < kQuad; ++p) numbers[p].at[index % 2 * 2 + i % 2] += values.get(p);
    }
  }

  HW_INLINE void add_products(const Complex4<kOperand>& signal,
                              const SpectrumAddresses<S.run, kParts>& filters, int index,
                              Accumulator* numbers) const {
    HW_UNROLL
    for (int term = 0; term < S.terms; ++term) {
      const Complex4<kOperand> filter = load(filters, index, term * arguments_.filters.quads);
      float a, b;
      read_number(signal, term, a, b);
      a *= product_factor();
      b *= product_factor();
      HW_UNROLL
      for (int p = 0; p < kQuad; ++p) {
        float c, d;
        read_number(filter, p, c, d);
        float* const z = numbers[p].at + index % 2 * 2;
        z[0] = z[0] + a * c - b * d;
        z[1] = z[1] + a * d + b * c;
      }
    }
  }

  // After the planes: each one's exponent and its bias. Then, for each warp tile, its peak or its
  // sum of fourth powers, and its sum of squares.
  static constexpr int kFourthsNote = 2;
  static constexpr int kSquaresNote = 2 + S.warp_tiles();

  HW_INLINE static Word& note(int kind, int plane) {
    return ptx::shared_memory()[S.quads * S.quad_words() + kind * kPlanes + plane];
  }

  // A filter's gradient has no useful ceiling, so it is scaled by its own peak.
  template <class Use>
  HW_INLINE void read_sums(Use use) const {
    constexpr int kTop = S.fft_columns > 64 ? 7 : 8;  // The columns' matrix adds so many terms.
    Accumulator kept[S.keeps_sums() ? kRowBlocks : 1][kQuad];
    float peaks[kQuad] = {};
    float factors[kQuad];
    for_each_number([&](int row_block, int p, const Accumulator& z) {
      kept[S.keeps_sums() ? row_block : 0][p] = z;
      HW_UNROLL
      for (const float part : z.at) peaks[p] = ptx::max_magnitude(peaks[p], part);
    });
    HW_UNROLL
    for (int p = 0; p < kQuad; ++p)
      note(2 + warp_tile_, kQuad * quad_ + p) = ptx::warp_max(__builtin_bit_cast(Word, peaks[p]));
    ptx::sync_block();
    HW_UNROLL
    for (int p = 0; p < kQuad; ++p) {
      Word peak = 0;
      HW_UNROLL
      for (int warp_tile = 0; warp_tile < S.warp_tiles(); ++warp_tile)
        peak = greater(peak, note(2 + warp_tile, kQuad * quad_ + p));
      const int exponent = scale_exponent(peak, kTop);
      factors[p] = power_of_two(-exponent);
      if (warp_tile_ == 0) note(0, kQuad * quad_ + p) = tile_.item_exponent() + exponent - 1;
    }
    const auto round = [&](int row_block, int p, const Accumulator& z) {
      use(row_block, p, times(z, factors[p]));
    };
    if constexpr (S.keeps_sums()) {
      HW_UNROLL
      for (int i = 0; i < kRowBlocks * kQuad; ++i)
        round(i / kQuad, i % kQuad, kept[i / kQuad][i % kQuad]);
    } else {
      for_each_number(round);
    }
  }

  HW_INLINE void start_ifft() const {
    FragmentA<kOperand, S.fft_columns> spectra[kQuad];
    Powers<false> powers[kQuad];
    const auto round = [&](int row_block, int p, const Accumulator& z) {
      spectra[p].set_pair(row_block, z);
      powers[p].add(z);
    };
    if constexpr (S.step == DenseStep::kIfftFilter) {
      read_sums(round);
    } else {
      for_each_number(round);
    }
    note_totals(powers);
    if (const int plane = ptx::thread_index(); plane < kPlanes) {
      const int channel = tile_.channel_index(plane);
      Values<S.data, 1> bias;
      bias.load_if(arguments_.bias != nullptr,
                   static_cast<const char*>(arguments_.bias) + channel * scalar_bytes(S.data));
      note(1, plane) = __builtin_bit_cast(Word, bias.get(0));
      if constexpr (S.step != DenseStep::kIfftFilter) {
        note(0, plane) =
            tile_.item_exponent() + arguments_.exponents.by_channel[channel] + kFilterBits;
        const auto [of_spectra, of_changed] = arguments_.checksums;
        if (of_changed != nullptr && tile_.row == 0 && of_changed[channel] != 0)
          of_spectra[channel] = of_changed[channel];
      }
    }

    HW_UNROLL
    for (int block = 0; block < kBlocks; block += 2) {
      FragmentA<kOperand, 16> halves[kQuad] = {};
      HW_UNROLL
      for (int b = block; b < lesser(block + 2, kBlocks); ++b) {
        const auto columns = Table<FragmentB<kOperand, S.fft_columns>>{tables_.columns}.get(b);
        for_each_product<kQuad, kQuad>(
            [&](int p) { return spectra[p]; }, [&](int) { return columns; },
            [&](int p, const Accumulator& z) { halves[p].set_pair(b - block, twiddled(z, b)); });
      }
      HW_UNROLL
      for (int i = 0; i < kQuad * kParts; ++i) {
        write_square(halves[i % kQuad].part[i / kQuad], tile_.plane(quad_, i % kQuad), i / kQuad,
                     warp_tile_, block);
      }
    }
  }

  HW_INLINE static void write_square(const Word* words, Word* plane, int part, int warp_tile,
                                     int block) {
    ptx::store_blocks<S.row_words(), 4>(
        words, plane + part * S.part_words() + 16 * warp_tile * S.row_words() + 4 * block);
  }

  // A warp now takes 16 columns of a plane at a time, and puts their samples in their place.
  HW_INLINE void finish_ifft(const RowsInRegisters& table) const {
    constexpr int kTasks = kQuad * divide_up(kBlocks, 2);
    HW_UNROLL
    for (int first = 0; first < kTasks; first += S.warp_tiles()) {
      const unsigned task = first + warp_tile_;
      if (kTasks % S.warp_tiles() != 0 && task >= kTasks) break;
      const int index = kQuad * quad_ + task % kQuad;
      Word* const plane = tile_.plane(quad_, task % kQuad);
      const int block = task / kQuad * 2;
      FragmentB<kOperand, kDepth> row_blocks[2];
      read_columns<kDepth>(plane, block, row_blocks);
      const Epilogue<> epilogue(static_cast<int>(note(0, index)),
                                __builtin_bit_cast(float, note(1, index)));
      HW_UNROLL
      for (int warp_tile = 0; warp_tile < kRowTiles; ++warp_tile) {
        const auto rows =
            kHoldsRows ? table.get(warp_tile) : Table<RowFragment>{tables_.rows}.get(warp_tile);
        const Products<2, 2> samples(
            0, [&](int) { return rows; }, [&](int b) { return row_blocks[b]; });
        Word words[2][4];
        HW_UNROLL
        for (int w = 0; w < 4; ++w) {
          epilogue.template store<S.data, 2>(
              samples.at[w / 2].at + w % 2 * 2, [&](const auto& pair) {
                if constexpr (S.data == Scalar::kFp32) {
                  HW_UNROLL
                  for (int part = 0; part < 2; ++part)
                    words[part][w] = ptx::gather_halves(pair.words[0], pair.words[1], part == 1);
                } else {
                  words[0][w] = pair.words[0];
                }
              });
        }
        HW_UNROLL
        for (int part = 0; part < scalar_bytes(S.data) / 2; ++part)
          write_square(words[part], plane, part, warp_tile, block);
      }
    }
  }

  const DenseArguments& arguments_;
  DenseTables tables_;
  DenseTile<S> tile_;
  int quad_ = ptx::thread_index() / 32 / S.warp_tiles();
  int warp_tile_ = ptx::thread_index() / 32 % S.warp_tiles();
};

// Transforms frozen filters again if any has changed. That is rare, and a few blocks end sooner
// than many, so each takes the work of several.
template <DenseShape S>
HW_INLINE void refresh_filters(const DenseArguments& arguments, DenseTables tables) {
  Checksum changes = 0;
  HW_UNROLL_4
  for (int i = lane(); i < arguments.refresh.filters; i += 32)
    changes |= arguments.checksums.of_changed[i];
  if (ptx::warp_max(changes != 0) == 0) return;
  for (int block = ptx::block_index(); block < arguments.refresh.blocks; block += kRefreshBlocks) {
    DenseTransform<S>(arguments, tables, block).run();
    ptx::sync_block();
  }
}

}  // namespace halfwave

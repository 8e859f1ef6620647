// One pass of a complex FFT, with each stage a matrix product. shape.h has the layout.
//
// A complex number is one word, as in memory, so a butterfly of radix r is a row of 2r real
// operands, and its table a real matrix of 2r by 2r. The first stage reads main memory and the last
// writes it. Sums and twiddles are fp32.
#pragma once

#include "kernels/fft/columns.cuh"

namespace halfwave {

template <FftPass P, int Index>
class Butterflies {
 public:
  // `tables` has the forward table and the inverse one, for this stage and for those after it.
  static HW_INLINE void run(const FftArguments& arguments, const Word* tables) {
    const Butterflies stage(arguments, tables);
    if constexpr (kFirst) {
      stage.run_from_source();
    } else {
      ptx::sync_block();
      stage.run_from_shared();
    }
    if constexpr (!kLast) Butterflies<P, Index + 1>::run(arguments, tables + 2 * kTableWords);
  }

 private:
  static constexpr bool kFirst = Index == 0;
  static constexpr bool kLast = Index == P.stages - 1;
  static constexpr int kRadix = P.stage[Index].radix;
  static constexpr int kVector = P.stage[Index].vector;
  static constexpr int kPitch = P.stage[Index].pitch;
  static constexpr int kBlocks = P.stage[Index].blocks();
  static constexpr int kOwn = FftStage::kOwn;
  static constexpr int kUnits = P.units(Index);
  static constexpr int kRounds = divide_up(kUnits, P.warps);
  static constexpr unsigned kCount = P.walk(Index).count;

  using Columns = FftColumns<P>;
  using TableFragment = FragmentB<P.operand, 8 * kBlocks>;
  static constexpr int kTableWords = kBlocks * TableFragment::kWords;

  // What a warp gives to one set of products.
  struct Share {
    unsigned unit;
    int repeat;
  };

  // For each block, a point of each of the lane's butterflies.
  template <int Words = 1>
  struct Points {
    Word at[kBlocks][kOwn * Words];
  };

  // Times the stage's gain.
  struct Twiddles {
    Phasor at[kBlocks][kOwn];
  };

  HW_INLINE Butterflies(const FftArguments& arguments, const Word* tables)
      : arguments_(arguments), columns_(arguments, ptx::block_index()) {
    table_.template fill<0>(tables + arguments.inverse * kTableWords);
  }

  HW_INLINE void run_from_source() const {
    constexpr int kFetched = P.fetched_units();
    HW_ROLLED
    for (int round = 0; round < kRounds; round += kFetched) {
      Points<Columns::kSourceWords> samples[kFetched][P.repeats];
      HW_UNROLL
      for (int i = 0; i < kFetched * P.repeats; ++i)
        samples[i / P.repeats][i % P.repeats] =
            fetch({unit_of(round + i / P.repeats), i % P.repeats});
      if (round == 0) Columns::prefetch(arguments_);
      if constexpr (Columns::kLoadsTogether) ptx::forget_memory();
      HW_UNROLL
      for (int i = 0; i < kFetched; ++i)
        transform_unit(round + i,
                       [&](Share share) { return operands(share, samples[i][share.repeat]); });
    }
  }

  HW_INLINE void run_from_shared() const {
    HW_UNROLL_4
    for (int round = 0; round < kRounds; ++round) transform_unit(round, read_shared);
  }

  template <class Read>
  HW_INLINE void transform_unit(int round, Read read) const {
    const unsigned unit = unit_of(round);
    if (round >= kUnits / P.warps && unit >= kUnits) return;
    Points<> points[P.repeats];
    HW_UNROLL
    for (int i = 0; i < P.repeats; ++i) points[i] = read(Share{unit, i});
    // Another lane may write where this one has read.
    if constexpr (!kFirst && !kLast) ptx::sync_warp();
    const Twiddles twiddles = twiddles_of({unit, 0});
    HW_UNROLL
    for (int i = 0; i < P.repeats; ++i) transform({unit, i}, points[i], twiddles);
  }

  HW_INLINE unsigned unit_of(int round) const { return round * P.warps + warp_; }
  static HW_INLINE unsigned thread() { return ptx::thread_index(); }

  static HW_INLINE unsigned butterfly(Share share, int own) {
    constexpr FftStage kStage = P.stage[Index];
    return kStage.butterfly(share.unit, thread() % 32 / 4, own);
  }

  // Butterflies beyond the last repeat it. They are read, and never written.
  static HW_INLINE FftPlace place(Share share, int own) {
    constexpr FftWalk kWalk = P.walk(Index);
    constexpr bool kOverruns =
        kCount % (FftStage::kUnit * (kFirst ? P.warps * P.fetched_units() : 1)) > 0;
    const unsigned first = butterfly(share, own / kVector * kVector);
    const FftPlace at = kWalk.at(kOverruns ? lesser(first, kCount - kVector) : first);
    const FftPlace step = kWalk.step[0];
    const unsigned i = own % kVector;
    const unsigned column = share.repeat * (P.columns / P.repeats);
    return {at.shared + i * step.shared + column * P.column_pitch,
            at.column + i * step.column + column, at.position + i * step.position,
            at.frequency + i * step.frequency};
  }

  // A lane's point in a block is the sum of one part for the lane and one for the block.
  template <bool Reads>
  static HW_INLINE int point(int quarter, int block) {
    constexpr FftStage kStage = P.stage[Index];
    return kStage.point(Reads ? kStage.reads_runs : kStage.writes_runs, quarter, block);
  }

  // Padding repeats the last point, and meets zeros in the table.
  static HW_INLINE int read_offset(int block) {
    const int first = point<true>(thread() % 4, 0);
    const int offset = point<true>(0, block);
    return point<true>(3, block) < kRadix ? offset : lesser(offset, kRadix - 1 - first);
  }

  HW_INLINE auto fetch(Share share) const {
    constexpr int kStride = P.product(1, P.stages);
    constexpr long long kWords = Columns::kSourceWords;
    constexpr long long kStep = kWords * kStride * P.columns_an_item();
    Points<kWords> samples{};
    HW_UNROLL
    for (int own = 0; own < kOwn; own += kVector) {
      const FftPlace at = place(share, own);
      const Word* const first = columns_.source(
          columns_.readable(at.column), at.position + kStride * point<true>(thread() % 4, 0));
      HW_UNROLL
      for (int block = 0; block < kBlocks; ++block)
        Columns::template load<kVector>(samples.at[block] + own * kWords,
                                        first + read_offset(block) * kStep);
    }
    return samples;
  }

  HW_INLINE Points<> operands(Share share, const Points<Columns::kSourceWords>& samples) const {
    Points<> points;
    HW_UNROLL
    for (int own = 0; own < kOwn; ++own) {
      const int exponent = exponent_of<P.source>(share, own);
      HW_UNROLL
      for (int block = 0; block < kBlocks; ++block)
        points.at[block][own] =
            Columns::operand(samples.at[block] + own * Columns::kSourceWords, exponent);
    }
    return points;
  }

  template <Scalar Data>
  HW_INLINE int exponent_of(Share share, int own) const {
    if constexpr (Data != Scalar::kFp32) return 0;
    return columns_.exponent(columns_.readable(place(share, own / kVector * kVector).column));
  }

  static HW_INLINE Points<> read_shared(Share share) {
    constexpr int kRun = P.walk(Index).step[0].shared == 1 ? kVector : 1;
    Points<> points;
    HW_UNROLL
    for (int own = 0; own < kOwn; own += kRun) {
      const Word* const first =
          ptx::shared_memory() + place(share, own).shared + point<true>(thread() % 4, 0) * kPitch;
      HW_UNROLL
      for (int block = 0; block < kBlocks; ++block)
        load_words<kRun>(points.at[block] + own, first + read_offset(block) * kPitch);
    }
    return points;
  }

  // Each block's follow from the last one's. The last stage's are those before the next pass.
  HW_INLINE Twiddles twiddles_of(Share share) const {
    constexpr int kWeight = kLast ? P.product(0, Index) : 1;
    constexpr float kRadians =
        6.2831853F / (kLast ? P.later * P.points() : P.product(Index, P.stages));
    Twiddles twiddles;
    HW_UNROLL
    for (int own = 0; own < kOwn; ++own) {
      const FftPlace at = place(share, own);
      const float position = kLast ? columns_.later_index(at.column) : at.position;
      const float angle = position * (arguments_.inverse ? kRadians : -kRadians);
      const float first = (kLast ? at.frequency : 0) + kWeight * point<false>(thread() % 4, 0);
      const Phasor step = polar(angle * (kWeight * point<false>(0, 1)));
      twiddles.at[0][own] = polar(angle * first) * arguments_.gains[Index];
      HW_UNROLL
      for (int block = 1; block < kBlocks; ++block)
        twiddles.at[block][own] = twiddles.at[block - 1][own] * step;
    }
    return twiddles;
  }

  HW_INLINE void transform(Share share, const Points<>& points, const Twiddles& twiddles) const {
    FragmentA<P.operand, 8 * kBlocks> warp_tile;
    HW_UNROLL
    for (int i = 0; i < kOwn * kBlocks; ++i) warp_tile.part[0][i] = points.at[i / kOwn][i % kOwn];
    for_each_product<kBlocks, 1>(
        [&](int) { return warp_tile; }, [&](int block) { return table_.get(block); },
        [&](int block, const Accumulator& sums) {
          Phasor results[kOwn];
          HW_UNROLL
          for (int own = 0; own < kOwn; ++own) {
            const Phasor sum{sums.at[2 * own], sums.at[2 * own + 1]};
            results[own] = kLast && P.later == 1 ? sum * arguments_.gains[Index]
                                                 : sum * twiddles.at[block][own];
          }
          write(share, block, results);
        });
  }

  HW_INLINE void write(Share share, int block, const Phasor (&results)[kOwn]) const {
    const int first = point<false>(thread() % 4, 0);
    const int offset = point<false>(0, block);
    HW_UNROLL
    for (int own = 0; own < kOwn; own += kVector) {
      const FftPlace at = place(share, own);
      const bool wanted = (point<false>(3, block) < kRadix || first + offset < kRadix) &&
                          (kCount % (FftStage::kUnit) == 0 || butterfly(share, own) < kCount);
      if constexpr (kLast) {
        constexpr int kWeight = P.product(0, Index);
        constexpr long long kStep = 1LL * kWeight * P.inner * Columns::kResultWords;
        Columns::template store_if<kVector>(
            wanted && columns_.exists(at.column), results + own, exponent_of<P.result>(share, own),
            columns_.result(at.column, at.frequency + kWeight * first) + offset * kStep);
      } else {
        Word words[kVector];
        HW_UNROLL
        for (int i = 0; i < kVector; ++i)
          words[i] = ptx::pack<P.operand>(results[own + i].re, results[own + i].im);
        Word* const address = ptx::shared_memory() + at.shared + first * kPitch;
        if (wanted) store_words<kVector>(words, address + offset * kPitch);
      }
    }
  }

  const FftArguments& arguments_;
  const Columns columns_;
  // Knowing its range, the compiler drops most checks for butterflies beyond the last.
  const unsigned warp_ = thread() / 32 < P.warps ? thread() / 32 : P.warps - 1;
  FragmentArray<TableFragment, kBlocks, true> table_;
};

}  // namespace halfwave

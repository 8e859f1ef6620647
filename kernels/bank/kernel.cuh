// A bank of filters by overlap-save. A warp transforms one window of the signal and keeps its
// spectrum in registers. For each filter it then multiplies, transforms back and writes.
//
// A team of warps takes neighbouring windows through the filters together, and fetches the next
// lot of their spectra meanwhile. Each of its warps runs on another scheduler, beside one of the
// other team. Teams never wait for each other, so one uses the tensor cores while another
// multiplies.
#pragma once

#include "kernels/bank/store_buffer.cuh"

namespace halfwave {

HW_INLINE int warp_index() { return ptx::from_first_lane(ptx::thread_index() / 32); }

// A window whose point n has the parts `read(n, 0)` and `read(n, 1)`.
template <class Read>
HW_INLINE Points read_window(Read read) {
  Points window;
  window.for_each([&](int point, float& re, float& im) {
    re = read(point, 0);
    im = read(point, 1);
  });
  return window;
}

HW_INLINE float float_if(bool wanted, const float* address) {
  Word word = 0;
  ptx::load_if<4>(wanted, &word, address);
  return __builtin_bit_cast(float, word);
}

HW_INLINE int piece_offset(int strip, int band) {
  return (strip * kWindowBands + band) * Numbers::kWords;
}

HW_INLINE Numbers read_piece(Word* shared, int strip, int band) {
  Numbers piece;
  piece.load(InShared{shared, piece_offset(strip, band)});
  return piece;
}

HW_INLINE void transform_filters(const FilterArguments& arguments) {
  constexpr BankShape kShape = BankShape::of_filters();
  const Analysis<kShape.operand, kShape.threads()> analyse(ptx::shared_memory());
  Word* const centring = ptx::shared_memory() + kShape.analysis_words();
  write_sums<4 * kWindowBands, kShape.threads()>(centring, [](int piece, int row, int column) {
    const int frequency = piece / 2 / kWindowBands * 16 + row +
                          BankShape::kRadix * (piece / 2 % kWindowBands * 8 + column);
    return Synthesis<Scalar::kSplit>::centring(frequency, piece % 2);
  });
  ptx::sync_block();
  const BankLines& filters = arguments.filters;
  const int filter = ptx::block_index() * kShape.warps() + warp_index();
  if (filter >= filters.count) return;

  // The last tap stands at point 0, and the others wrap around before it. A window's first points
  // are then the outputs that are kept.
  const int taps = static_cast<int>(filters.length);
  const float* const values = filters.values + filter * filters.length * filters.parts;
  Points window = read_window([&](int point, int part) {
    const int tap = (point + taps - 1) & (BankShape::kPoints - 1);
    return float_if(tap < taps && part < filters.parts, values + tap * filters.parts + part);
  });
  int exponent = window.normalise(BankShape::kPeakExponent);
  analyse(window);
  for_each_piece([&](int strip, int band) {
    window.at[strip][band] =
        multiply_each<false>(window.at[strip][band], read_piece(centring, strip, band));
  });
  // Parts under 1/2 keep the moduli under 1. The 5 is for the root of the points, which a unitary
  // transform leaves out of the convolution theorem.
  exponent += window.normalise(-2) + 5;

  FilterSpectrum& spectrum = arguments.spectra[filter];
  for_each_piece([&](int strip, int band) {
    const Numbers piece = crossed(window.at[strip][band]);
    Word* const own = spectrum.parts + piece_offset(strip, band) + 4 * lane();
    piece.re.store(own);
    piece.im.store(own + Sums::kWords);
  });
  spectrum.exponent[lane()] = exponent;
}

template <BankShape S>
class BankTeam {
 public:
  // The whole block constructs them.
  HW_INLINE explicit BankTeam(const BankArguments& arguments) : arguments_(arguments) {}

  // Teams take equal runs of the tasks, so only the windows at either end of a run are shared.
  HW_INLINE void run() {
    const int teams = arguments_.blocks * S.teams;
    const int own = ptx::block_index() + arguments_.blocks * team();
    const long long end = arguments_.tasks(S) * (own + 1) / teams;
    for (long long task = arguments_.tasks(S) * own / teams; task < end;) {
      const long long group = task / arguments_.filters;
      const int first = static_cast<int>(task - group * arguments_.filters);
      const int count = within(end - task, arguments_.filters - first);
      filter_window(group * S.kTeamWarps + warp_ % S.kTeamWarps, first, first + count);
      task += count;
    }
    outbox_.close();
  }

 private:
  static constexpr int kThreads = 32 * S.kTeamWarps;

  static HW_INLINE int within(long long value, int limit) {
    return static_cast<int>(value < 0 ? 0 : value < limit ? value : limit);
  }

  static HW_INLINE Synthesis<S.operand> make_synthesis(Word* memory) {
    Synthesis<S.operand>::template write_tables<S.threads()>(memory);
    ptx::sync_block();
    return Synthesis<S.operand>(memory);
  }

  HW_INLINE int team() const { return warp_ / S.kTeamWarps; }

  // Applies the filters from `first` to before `last`. A warp past the last window still fetches.
  HW_INLINE void filter_window(long long index, int first, int last) {
    start_fetch(0, first, last);
    const long long item = index / arguments_.item_windows(S);
    const long long start =
        (index - item * arguments_.item_windows(S)) * arguments_.window_outputs(S);
    const bool exists = item < arguments_.signal.count;
    const int count = exists ? within(arguments_.outputs - start, arguments_.window_outputs(S)) : 0;

    Points window =
        read_signal(exists ? item : 0, arguments_.first + start - (arguments_.taps - 1));
    const int exponent = window.normalise(S.kPeakExponent);
    analyse_(window);

    long long place = item * arguments_.item_stride + first * arguments_.outputs + start;
    HW_ROLLED
    for (int side = 0; first < last; first += S.lot, side ^= 1) {
      finish_fetch();
      start_fetch(side ^ 1, first + S.lot, last);
      Word* spectrum = inbox(side);
      HW_ROLLED
      for (int left = lesser(S.lot, last - first); left > 0; --left) {
        apply_filter(window, exponent, spectrum, place, count);
        spectrum += S.kSpectrumWords;
        place += arguments_.outputs;
      }
    }
    sync_team();  // The next window's first lot may take this one's place.
  }

  HW_INLINE void apply_filter(const Points& window, int exponent, Word* spectrum, long long place,
                              int count) {
    const typename Outbox<S>::Scale scale(exponent + static_cast<int>(spectrum[2 * S.kPoints]));
    synthesise_(
        [&](int strip, int band) {
          return multiply_each<false>(window.at[strip][band],
                                      crossed(read_piece(spectrum, strip, band)));
        },
        [&] { outbox_.make_room(); }, [&](const Neighbours& run) { outbox_.put(run, scale); });
    outbox_.post(arguments_.result, place, count, scale);
  }

  HW_INLINE Points read_signal(long long item, long long start) const {
    const BankLines& signal = arguments_.signal;
    const float* const values = signal.values + (item * signal.length + start) * signal.parts;
    const int first = within(-start, 2 * S.kPoints);
    const int last = within(signal.length - start, 2 * S.kPoints);
    return read_window([&](int point, int part) {
      const int sample = S.real ? point + part * arguments_.step() : point;
      const bool exists = sample >= first && sample < last && (S.real || part < signal.parts);
      return float_if(exists, values + (S.real ? sample : sample * signal.parts + part));
    });
  }

  // The team has two places for a lot of spectra.
  HW_INLINE Word* inbox(int side) const {
    return ptx::shared_memory() + S.table_words() + (2 * team() + side) * S.lot * S.kSpectrumWords;
  }

  HW_INLINE void start_fetch(int side, int first, int last) const {
    const int own = 4 * (static_cast<unsigned>(ptx::thread_index()) % kThreads);
    const Word* const from = reinterpret_cast<const Word*>(arguments_.spectra + first) + own;
    Word* const to = ptx::opaque_shared(inbox(side) + own);
    const int words = lesser(S.lot, last - first) * S.kSpectrumWords - own;
    HW_UNROLL
    for (int word = 0; word < S.lot * S.kSpectrumWords; word += 4 * kThreads) {
      if (word < words) ptx::start_copy(to + word, from + word);
    }
  }

  // Afterwards the team has the next lot, and none of it still reads the last one.
  HW_INLINE void finish_fetch() const {
    ptx::finish_copies();
    sync_team();
  }

  HW_INLINE void sync_team() const { ptx::sync_threads(1 + team(), kThreads); }

  const BankArguments& arguments_;
  int warp_ = warp_index();
  Analysis<S.operand, S.threads()> analyse_{ptx::shared_memory()};
  Synthesis<S.operand> synthesise_ = make_synthesis(ptx::shared_memory() + S.analysis_words());
  Outbox<S> outbox_{ptx::shared_memory() + S.outbox_start(warp_), arguments_.step()};
};

}  // namespace halfwave

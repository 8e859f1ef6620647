// A bank of filters by overlap-save. A warp transforms one window of the signal and keeps its
// spectrum in registers. For each filter it then multiplies, transforms back and writes.
//
// A warp group takes neighbouring windows through the filters together, and fetches the
// next chunk of their spectra meanwhile. Each of its warps runs on another scheduler, beside one of
// the other warp group. Warp groups never wait for each other, so one uses the tensor cores while
// another multiplies.
#pragma once

#include "kernels/bank/store_buffer.cuh"
#include "kernels/device/levels.cuh"

namespace halfwave {

HW_INLINE int warp_index() { return ptx::from_lane(0, ptx::thread_index() / 32); }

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

HW_INLINE int fragment_offset(int warp_tile, int row_block) {
  return (warp_tile * kWindowRowBlocks + row_block) * Numbers::kWords;
}

HW_INLINE Numbers read_fragment(Word* shared, int warp_tile, int row_block) {
  Numbers fragment;
  fragment.load(InShared{shared, fragment_offset(warp_tile, row_block)});
  return fragment;
}

HW_INLINE void transform_filters(const FilterArguments& arguments) {
  constexpr BankShape kShape = BankShape::of_filters();
  const Fft<kShape.operand, kShape.threads()> fft(ptx::shared_memory());
  Word* const centring = ptx::shared_memory() + kShape.fft_words();
  write_fp32_table<4 * kWindowRowBlocks, kShape.threads()>(
      centring, [](int fragment, int row, int column) {
        const int frequency = fragment / 2 / kWindowRowBlocks * 16 + row +
                              BankShape::kRadix * (fragment / 2 % kWindowRowBlocks * 8 + column);
        return Ifft<Scalar::kSplit>::centring(frequency, fragment % 2);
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
  fft(window);
  for_each_fragment([&](int warp_tile, int row_block) {
    window.at[warp_tile][row_block] = multiply_each<false>(
        window.at[warp_tile][row_block], read_fragment(centring, warp_tile, row_block));
  });
  // Parts under 1/2 keep the moduli under 1. The 5 is for the root of the points, which a unitary
  // transform leaves out of the convolution theorem.
  exponent += window.normalise(-2) + 5;

  FilterSpectrum& spectrum = arguments.spectra[filter];
  for_each_fragment([&](int warp_tile, int row_block) {
    const Numbers fragment = crossed(window.at[warp_tile][row_block]);
    Word* const own = spectrum.parts + fragment_offset(warp_tile, row_block) + 4 * lane();
    fragment.re.store(own);
    fragment.im.store(own + Accumulator::kWords);
  });
  spectrum.exponent[lane()] = exponent;
}

template <BankShape S>
class BankConvolution {
 public:
  // The whole block constructs them.
  HW_INLINE explicit BankConvolution(const BankArguments& arguments) : arguments_(arguments) {}

  // Warp groups take equal runs of the tasks, so only the windows at either end of a run are
  // shared.
  HW_INLINE void run() {
    const int warp_groups = arguments_.blocks * S.warp_groups;
    const int own = ptx::block_index() + arguments_.blocks * warp_group();
    const long long end = arguments_.tasks(S) * (own + 1) / warp_groups;
    for (long long task = arguments_.tasks(S) * own / warp_groups; task < end;) {
      const long long group = task / arguments_.filters;
      const int first = static_cast<int>(task - group * arguments_.filters);
      const int count = within(end - task, arguments_.filters - first);
      filter_window(group * S.kGroupWarps + warp_ % S.kGroupWarps, first, first + count);
      task += count;
    }
    store_buffer_.close();
  }

 private:
  static constexpr int kThreads = 32 * S.kGroupWarps;

  static HW_INLINE int within(long long value, int limit) {
    return static_cast<int>(value < 0 ? 0 : value < limit ? value : limit);
  }

  static HW_INLINE Ifft<S.operand> make_ifft(Word* memory) {
    Ifft<S.operand>::template write_tables<S.threads()>(memory);
    ptx::sync_block();
    return Ifft<S.operand>(memory);
  }

  HW_INLINE int warp_group() const { return warp_ / S.kGroupWarps; }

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
    fft_(window);
    float energy = 0;
    for_each_fragment([&](int warp_tile, int row_block) {
      energy = add_squares(window.at[warp_tile][row_block], energy);
    });
    const long long windows = arguments_.signal.count * arguments_.item_windows(S);
    Levels<float>* levels = arguments_.levels + first * windows + index;

    long long place = item * arguments_.item_stride + first * arguments_.outputs + start;
    HW_ROLLED
    for (int side = 0; first < last; first += S.chunk, side ^= 1) {
      finish_fetch();
      start_fetch(side ^ 1, first + S.chunk, last);
      Word* spectrum = filter_buffer(side);
      HW_ROLLED
      for (int left = lesser(S.chunk, last - first); left > 0; --left) {
        const int units = exponent + static_cast<int>(spectrum[2 * S.kPoints]);
        const float product = apply_filter(window, units, spectrum, place, count);
        if (S.levels && exists) {
          const float norm =
              norm_of(warp_totals<false>({product, energy}), lane() % 2 == 0 ? units : exponent);
          store_levels(levels, norm, Rescale(exponent)(2 << S.kPeakExponent, -0.F));
        }
        levels += windows;
        spectrum += S.kSpectrumWords;
        place += arguments_.outputs;
      }
    }
    sync_warp_group();  // The next window's first chunk may take this one's place.
  }

  // Returns the energy of this lane's products.
  HW_INLINE float apply_filter(const Points& window, int exponent, Word* spectrum, long long place,
                               int count) {
    const auto scale = StoreBuffer<S>::Scale::of(exponent);
    float energy = 0;
    ifft_(
        [&](int warp_tile, int row_block) {
          const Numbers product =
              multiply_each<false>(window.at[warp_tile][row_block],
                                   crossed(read_fragment(spectrum, warp_tile, row_block)));
          energy = add_squares(product, energy);
          return product;
        },
        [&] { store_buffer_.make_room(); },
        [&](const Neighbours& run) { store_buffer_.put(run, scale); });
    store_buffer_.commit(arguments_.result, place, count, scale);
    return energy;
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

  // The warp group has two places for a chunk of spectra.
  HW_INLINE Word* filter_buffer(int side) const {
    return ptx::shared_memory() + S.table_words() +
           (2 * warp_group() + side) * S.chunk * S.kSpectrumWords;
  }

  HW_INLINE void start_fetch(int side, int first, int last) const {
    const int own = 4 * (static_cast<unsigned>(ptx::thread_index()) % kThreads);
    const Word* const from = reinterpret_cast<const Word*>(arguments_.spectra + first) + own;
    Word* const to = ptx::opaque_shared(filter_buffer(side) + own);
    const int words = lesser(S.chunk, last - first) * S.kSpectrumWords - own;
    HW_UNROLL
    for (int word = 0; word < S.chunk * S.kSpectrumWords; word += 4 * kThreads) {
      if (word < words) ptx::start_copy(to + word, from + word);
    }
  }

  // Afterwards the warp group has the next chunk, and none of it still reads the last one.
  HW_INLINE void finish_fetch() const {
    ptx::finish_copies();
    sync_warp_group();
  }

  HW_INLINE void sync_warp_group() const { ptx::sync_threads(1 + warp_group(), kThreads); }

  const BankArguments& arguments_;
  int warp_ = warp_index();
  Fft<S.operand, S.threads()> fft_{ptx::shared_memory()};
  Ifft<S.operand> ifft_ = make_ifft(ptx::shared_memory() + S.fft_words());
  StoreBuffer<S> store_buffer_{ptx::shared_memory() + S.store_buffer_start(warp_),
                               arguments_.step()};
};

}  // namespace halfwave

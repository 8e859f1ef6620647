// Takes a window's results from a warp's registers to main memory, by way of shared memory. So they
// leave as one bulk copy or, where the line is not aligned for that, in whole sectors.
//
// A bulk copy needs a fence, which is slow. So it is put off until the middle of the next filter,
// whose arithmetic goes on meanwhile.
#pragma once

#include "kernels/bank/transform.cuh"
#include "kernels/device/epilogue.cuh"

namespace halfwave {

template <BankShape S>
class StoreBuffer {
 public:
  // What results are multiplied by: a power of two, or two of them where fp32 cannot hold that one.
  struct Scale {
    // Of samples that are 2^-of_samples times the true ones.
    static HW_INLINE Scale of(int of_samples) {
      const int exponent = S.power ? 2 * of_samples : of_samples;
      const int later = is_in_range(exponent) ? 0 : exponent / 2;
      return {Epilogue<RescaleInRange>(exponent - later), later};
    }

    Epilogue<RescaleInRange> epilogue;
    int later_exponent;
  };

  // A real window's real parts hold `step` results.
  HW_INLINE StoreBuffer(Word* memory, int step) : memory_(memory), step_(step) {}

  // Before a window's first `put`.
  HW_INLINE void make_room() {
    send_committed();
    memory_ += to_other_;
    to_other_ = -to_other_;
    ptx::finish_bulk_stores<S.store_buffers - 1>();
  }

  HW_INLINE void close() const {
    send_committed();
    ptx::finish_bulk_stores<0>();
  }

  // Of a real signal, the real parts come first. Complex numbers keep their parts together.
  HW_INLINE void put(const Neighbours& run, Scale scale) const {
    float values[2 * Neighbours::kLength];
    HW_UNROLL
    for (int i = 0; i < Neighbours::kLength; ++i) {
      const float re = run.re[i];
      const float im = run.im[i];
      if constexpr (S.real) {
        values[i] = S.power ? re * re : re;
        values[Neighbours::kLength + i] = S.power ? im * im : im;
      } else if constexpr (S.power) {
        values[i] = re * re + im * im;
      } else {
        values[2 * i] = re;
        values[2 * i + 1] = im;
      }
    }
    Word* const own = ptx::opaque_shared(memory_ + run.own_offset * kParts * kBytes / 4);
    put_four(values, scale, own, kParts * run.first);
    if constexpr (S.planes() == 2)
      put_four(values + 4, scale, own, kParts * run.first + (S.real ? S.kPoints : 4));
  }

  // After a window's last `put`: `count` results are to be written from result[index] on.
  HW_INLINE void commit(void* result, long long index, int count, Scale scale) {
    to_ = static_cast<Element*>(result) + index * kParts;
    committed_ = kParts * count;
    if (((low_bits(to_) | committed_ * kBytes) % 16 | scale.later_exponent) == 0) return;
    if (scale.later_exponent != 0) multiply_all(power_of_two(scale.later_exponent));
    ptx::sync_warp();
    for_each_plane([](auto... span) { copy_by_lanes(span...); });
    committed_ = 0;
  }

 private:
  static constexpr int kParts = S.real || S.power ? 1 : 2;  // Of a result.
  static constexpr int kBytes = scalar_bytes(S.result);
  static constexpr int kSectorBytes = 32;

  struct alignas(kBytes) Element {
    unsigned char bytes[kBytes];
  };

  static HW_INLINE void put_four(const float* values, Scale scale, Word* own, int element) {
    scale.epilogue.template store<S.result, 4>(values, [&](const auto& four) {
      store_words<kBytes>(four.words, own + element * kBytes / 4);
    });
  }

  HW_INLINE void multiply_all(float factor) const {
    ptx::sync_warp();
    HW_ROLLED
    for (int i = lane(); i < S.planes() * S.kPoints; i += 32)
      store_scalar<S.result>(memory_, i, load_scalar<S.result>(memory_, i) * factor);
  }

  static HW_INLINE unsigned low_bits(const Element* address) {
    return static_cast<unsigned>(reinterpret_cast<unsigned long long>(address));
  }

  // Calls `copy(to, from, count)` for what is committed.
  template <class Copy>
  HW_INLINE void for_each_plane(Copy copy) const {
    const auto* const from = reinterpret_cast<const Element*>(memory_);
    const int early = S.planes() == 1 ? committed_ : lesser(committed_, S.real ? step_ : S.kPoints);
    copy(to_, from, early);
    if constexpr (S.planes() == 2) copy(to_ + early, from + S.kPoints, committed_ - early);
  }

  HW_INLINE void send_committed() const {
    ptx::show_to_bulk_stores();
    ptx::sync_warp();
    for_each_plane([](Element* to, const Element* from, int count) {
      ptx::start_bulk_store(to, reinterpret_cast<const Word*>(from), count * kBytes);
    });
  }

  static HW_INLINE void copy_by_lanes(Element* to, const Element* from, int count) {
    const int head = (0U - low_bits(to)) % kSectorBytes / kBytes;
    copy_if(lane() < lesser(head, count), to + lane(), from + lane());
    const int own = head + lane();
    auto* const own_to = reinterpret_cast<Element*>(ptx::opaque(reinterpret_cast<char*>(to + own)));
    HW_UNROLL
    for (int i = 0; i < S.kPoints; i += 32) {
      // Nothing is read past the plane: the next one may be another warp's.
      const bool inside = i + 32 < S.kPoints || own < 32;
      copy_if(i < count - own, own_to + i, inside ? from + own + i : from);
    }
  }

  static HW_INLINE void copy_if(bool wanted, Element* to, const Element* from) {
    const Word word = kBytes == 4 ? *reinterpret_cast<const Word*>(from)
                                  : *reinterpret_cast<const unsigned short*>(from);
    ptx::store_if<kBytes>(wanted, &word, to);
  }

  Word* memory_;
  int step_;
  int to_other_ = (S.store_buffers - 1) * S.store_buffer_words();
  Element* to_ = nullptr;
  int committed_ = 0;  // Elements that wait for a bulk copy.
};

}  // namespace halfwave

// Takes a window's results from a warp's registers to main memory, in whole sectors. Unless they
// fill those as they are, they go by way of shared memory, and leave as one bulk copy if aligned.
#pragma once

#include "kernels/cuda/device/bank_transform.cuh"
#include "kernels/cuda/device/plane_io.cuh"

namespace halfwave {

template <BankShape S>
class Outbox {
 public:
  // What results are multiplied by: a power of two, or two of them where fp32 cannot hold that one.
  struct Scale {
    // Of samples that are 2^-of_samples times the true ones.
    HW_INLINE explicit Scale(int of_samples) {
      const int exponent = S.power ? 2 * of_samples : of_samples;
      later_exponent = is_in_range(exponent) ? 0 : exponent / 2;
      factor = power_of_two(exponent - later_exponent);
    }

    float factor;
    int later_exponent;
  };

  // `count` results from result[index] on, of which a real window's real parts hold `step`.
  struct Target {
    void* result;
    long long index;
    int count;
    int step;
  };

  HW_INLINE explicit Outbox(Word* memory) : memory_(memory) {}

  // Before the first `put`, and before the kernel ends.
  static HW_INLINE void wait_until_empty() {
    if constexpr (!S.direct) ptx::finish_bulk_stores();
  }

  // Of a real signal, the real parts come first. Complex numbers keep their parts together.
  HW_INLINE void put(const Neighbours& run, Scale scale, const Target& target) const {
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
    HW_UNROLL
    for (int plane = 0; plane < S.planes(); ++plane) {
      const Vector<kBytes> four = scaled(values + 4 * plane, scale);
      if constexpr (S.direct) {
        const int before = plane * target.step;
        const int room = lesser(target.count - before, target.step) - run.own_offset;
        char* const own =
            ptx::opaque(reinterpret_cast<char*>(first_of(target) + (before + run.own_offset)));
        ptx::store_if<16>(run.first < room, four.word, own + run.first * kBytes);
      } else {
        Word* const own = ptx::opaque_shared(memory_ + run.own_offset * kParts * kBytes / 4);
        const int element = kParts * run.first + plane * (S.real ? S.kPoints : 4);
        store_words<kBytes>(four.word, own + element * kBytes / 4);
      }
    }
  }

  // After the last `put`.
  HW_INLINE void send(Scale scale, const Target& target) const {
    Element* const to = first_of(target);
    const int count = kParts * target.count;
    if constexpr (S.direct) {
      finish_scaling(to, count, scale);
    } else {
      finish_scaling(memory_, S.planes() * S.kPoints, scale);
      ptx::show_to_bulk_stores();
      ptx::sync_warp();
      const auto* const from = reinterpret_cast<const Element*>(memory_);
      const int early = lesser(count, S.real ? target.step : S.kPoints);
      send_plane(to, from, early);
      if constexpr (S.planes() == 2) send_plane(to + early, from + S.kPoints, count - early);
    }
  }

 private:
  static constexpr int kParts = S.real || S.power ? 1 : 2;  // Of a result.
  static constexpr int kBytes = scalar_bytes(S.result);
  static constexpr int kSectorBytes = 32;

  struct alignas(kBytes) Element {
    unsigned char bytes[kBytes];
  };

  static HW_INLINE Element* first_of(const Target& target) {
    return static_cast<Element*>(target.result) + target.index * kParts;
  }

  // Four values, as they are stored.
  static HW_INLINE Vector<kBytes> scaled(const float* values, Scale scale) {
    Vector<kBytes> four;
    HW_UNROLL
    for (int i = 0; i < kBytes; ++i) {
      if constexpr (S.result == Scalar::kFp32) {
        four.word[i] = __builtin_bit_cast(Word, values[i] * scale.factor);
      } else {
        four.word[i] =
            ptx::pack<S.result>(values[2 * i] * scale.factor, values[2 * i + 1] * scale.factor);
      }
    }
    return four;
  }

  static HW_INLINE void finish_scaling(void* values, int count, Scale scale) {
    if (scale.later_exponent == 0) return;
    const float factor = power_of_two(scale.later_exponent);
    ptx::sync_warp();
    HW_ROLLED
    for (int i = lane(); i < count; i += 32)
      store_scalar<S.result>(values, i, load_scalar<S.result>(values, i) * factor);
  }

  static HW_INLINE void send_plane(Element* to, const Element* from, int count) {
    const auto address = static_cast<unsigned>(reinterpret_cast<unsigned long long>(to));
    if ((address | count * kBytes) % 16 == 0) {
      if (count > 0) ptx::start_bulk_store(to, reinterpret_cast<const Word*>(from), count * kBytes);
      return;
    }
    const int head = (0U - address) % kSectorBytes / kBytes;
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
};

}  // namespace halfwave

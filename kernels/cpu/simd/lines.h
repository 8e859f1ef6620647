// Lines of floats or doubles, for the causal kernels.
#pragma once

#include "kernels/cpu/simd/elements.h"

namespace halfwave::cpu::HALFWAVE_SET {

template <class Real>
HW_INLINE RunOf<Real> load_run(const Real* from) {
  RunOf<Real> run;
  std::memcpy(&run, from, sizeof(run));
  return run;
}

template <class Real>
HW_INLINE void store_run(Real* to, RunOf<Real> run) {
  std::memcpy(to, &run, sizeof(run));
}

template <class Run>
HW_INLINE Run magnitudes(Run run) {
  return as<Run>(as<Bits>(run) & ~as<Bits>(-Run{}));
}

template <class Run, size_t... Lane>
HW_INLINE Run reversed(Run run, std::index_sequence<Lane...> /*lanes*/) {
  return __builtin_shufflevector(run, run, (sizeof...(Lane) - 1 - Lane)...);
}
template <class Run>
HW_INLINE Run reversed(Run run) {
  return reversed(run, std::make_index_sequence<sizeof(Run) / sizeof(run[0])>());
}

// Of a comparison.
template <class Mask>
HW_INLINE bool all_lanes(Mask mask) {
#if HALFWAVE_LANES == 16
  return _mm512_movepi32_mask(as<__m512i>(mask)) == 0xffff;
#elif HALFWAVE_LANES == 8
  return _mm256_movemask_ps(as<__m256>(mask)) == 0xff;
#else
  const auto bits = as<Bits>(mask);
  return (bits[0] & bits[1] & bits[2] & bits[3]) != 0;
#endif
}

template <class Real>
void multiply_runs(Real* values, const Real* factors, int count) {
  for (int i = 0; i < count; i += sizeof(Vector) / sizeof(Real))
    store_run(values + i, load_run(values + i) * load_run(factors + i));
}

// Aligned memory that grows, and keeps nothing when it does. It starts as zeros.
template <class Real>
class Buffer {
 public:
  Real* with_room(int64_t count) {
    const int64_t needed = count + sizeof(Vector) / sizeof(Real);
    if (std::ssize(values_) < needed) values_.assign(needed, 0);
    return data();
  }
  [[nodiscard]] Real* data() const {
    const auto start = reinterpret_cast<uintptr_t>(values_.data());
    const size_t skipped = (round_up(start, sizeof(Vector)) - start) / sizeof(Real);
    return const_cast<Real*>(values_.data()) + skipped;
  }

 private:
  std::vector<Real> values_;
};

// Doubles are read and written as such, and every other type as floats, in whole vectors.
class StridedLine {
 public:
  StridedLine(const causal::Lines& lines, int item, int channel, Scalar element, int64_t stride)
      : data_(static_cast<std::byte*>(lines.data)),
        offset_(lines.offset(item, channel)),
        element_(element),
        stride_(stride) {}

  explicit operator bool() const { return data_ != nullptr; }

  void read(Interval times, double* to) const {
    for (int time = times.first; time < times.end; ++time)
      *to++ = *reinterpret_cast<const double*>(at(time));
  }
  void write(Interval times, const double* from) const {
    for (int time = times.first; time < times.end; ++time)
      *reinterpret_cast<double*>(at(time)) = *from++;
  }

  void read(Interval times, float* to) const {
    with_element(element_, [&]<Scalar E>() {
      if (stride_ == 1) return read_run<E>(at(times.first), 1, times.end - times.first, to);
      for (int time = times.first; time < times.end; time += kLanes, to += kLanes) {
        const int left = times.end - time;
        store(to, stride_ == -1 && left >= kLanes
                      ? reversed(load_some<E>(at(time + kLanes - 1), kLanes))
                      : load_some<E>(at(time), left, stride_));
      }
    });
  }
  void write(Interval times, const float* from) const {
    with_element(element_, [&]<Scalar E>() {
      if (stride_ == 1) return write_run<E>(from, times.end - times.first, at(times.first), 1);
      for (int time = times.first; time < times.end; time += kLanes, from += kLanes) {
        const int left = times.end - time;
        stride_ == -1 && left >= kLanes
            ? store_some<E>(at(time + kLanes - 1), reversed(load(from)), kLanes)
            : store_some<E>(at(time), load(from), left, stride_);
      }
    });
  }

 private:
  [[nodiscard]] std::byte* at(int time) const {
    return data_ + (offset_ + time * stride_) * scalar_bytes(element_);
  }

  std::byte* data_;
  int64_t offset_;
  Scalar element_;
  int64_t stride_;
};

// The gated samples at some times, with zeros outside `kept`. It may write a vector beyond them.
template <class Real>
void read_padded(const StridedLine& values, const StridedLine& gate, Interval times, Interval kept,
                 Real* to, Buffer<Real>& gates) {
  const int first = std::clamp(kept.first, times.first, times.end);
  const Interval own{first, std::clamp(kept.end, first, times.end)};
  Real* const start = to + (own.first - times.first);
  std::fill(to, start, 0);
  values.read(own, start);
  if (gate) {
    gate.read(own, gates.with_room(own.end - own.first + kLanes));
    multiply_runs(start, gates.data(), own.end - own.first);
  }
  std::fill_n(start + (own.end - own.first), times.end - own.end, 0);
}

}  // namespace halfwave::cpu::HALFWAVE_SET

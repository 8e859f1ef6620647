// Integer helpers for host and device code. NVRTC has no standard library, so none is included.
#pragma once

namespace halfwave {

template <class Int>
constexpr Int divide_up(Int count, decltype(+count) size) {
  return (count + size - 1) / size;
}

template <class Int>
constexpr Int round_up(Int count, decltype(+count) multiple) {
  return divide_up(count, multiple) * multiple;
}

constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int greater(int a, int b) { return a < b ? b : a; }

// For the cost models, whose products of counts can overflow an integer.
constexpr double real(long long count) { return static_cast<double>(count); }

}  // namespace halfwave

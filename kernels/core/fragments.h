// Constant matrices in the order in which the kernels load them.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/core/format.h"
#include "kernels/core/scalar.h"

namespace halfwave {

// The bits of a 16-bit format's value.
inline Word encode(double value, Format format) {
  const int exponent = std::max(std::ilogb(value), format.min_exponent());
  // A normal number's leading one carries into the exponent's field, and completes its bias.
  const auto significand =
      static_cast<Word>(std::ldexp(std::abs(value), format.mantissa_bits - exponent));
  const auto field = static_cast<Word>(exponent - format.min_exponent());
  return (value < 0 ? 0x8000U : 0U) | ((field << format.mantissa_bits) + significand);
}

// Part 0 is the rounded value. Part 1, for split operands, is what that leaves over.
inline Word encode_part(double value, Scalar scalar, int part) {
  const Format format = scalar == Scalar::kBf16 ? kBf16 : kFp16;
  const Rounding<double> round = format.rounding<double>();
  return encode(part == 0 ? round(value) : round(value - round(value)), format);
}

// Lays out [rows, columns] as fragment.cuh's warp tiles (16 rows at a time) or row blocks (8).
template <class Entry>
std::vector<Word> fragments(int rows, int columns, int height, Scalar scalar, Entry entry) {
  const int stacked = height / 8;
  const int blocks = stacked * columns / 8;
  std::vector<Word> words;
  for (int top = 0; top < rows; top += height) {
    for (int part = 0; part < scalar_bytes(scalar) / 2; ++part) {
      for (int first = 0; first < blocks; first += fragment_run(blocks - first)) {
        const int run = fragment_run(blocks - first);
        for (int i = 0; i < 32 * run; ++i) {
          const int lane = i / run;
          const int block = first + i % run;
          const int row = top + 8 * (block % stacked) + lane / 4;
          const int column = 8 * (block / stacked) + 2 * (lane % 4);
          words.push_back(encode_part(entry(row, column), scalar, part) |
                          encode_part(entry(row, column + 1), scalar, part) << 16);
        }
      }
    }
  }
  return words;
}

}  // namespace halfwave

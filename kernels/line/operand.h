// Tells a line kernel how to read or write a tensor.
#pragma once

#include "kernels/line/launch.h"

namespace halfwave {

struct LineOperand {
  LineFormat format;
  Lines lines;
  int items = 0;
  // Of spectra: room for the exponents after the first of two passes, and for the lines' peaks.
  int* first_exponents = nullptr;
  Word* peaks = nullptr;
};

struct LineAccess {
  const Axis& axis;
  const line::Plan& plan;
  Role role;
  bool backward;
  bool is_result;
  bool reversed;
};

// The lines of one launch.
struct LineRange {
  int items;
  int64_t first_channel;
  int channels;
};

LineOperand describe_lines(const LineTensor& tensor, const LineAccess& access, LineRange range);

}  // namespace halfwave

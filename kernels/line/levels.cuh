// Joins the levels of a long line's rows. A warp takes one line, or one term of a gradient.
#pragma once

#include "kernels/device/levels.cuh"
#include "kernels/device/reduce.cuh"
#include "kernels/line/shape.h"

namespace halfwave {

template <class Record>
HW_INLINE float norm_over_rows(const Record* rows, int count, float Record::* member) {
  // In the units of the highest, since the squares could overflow.
  float unit = 0;
  for (int i = lane(); i < count; i += 32) unit = highest(unit, rows[i].*member);
  unit = over_lanes(unit, [](float a, float b) { return highest(a, b); });
  float energy = 0;
  for (int i = lane(); i < count && unit > 0; i += 32)
    energy += rows[i].*member / unit * (rows[i].*member / unit);
  return unit * ptx::square_root(over_lanes(energy, Plus()));
}

HW_INLINE void join_line_levels(const LineArguments& arguments) {
  const int channel = ptx::block_index() % arguments.channels;
  const int item = ptx::block_index() / arguments.channels;
  const auto join = [&]<class Record>(Record* line, float Record::* member) {
    return norm_over_rows(line + 1, arguments.rows, member);
  };
  if (arguments.levels.data != nullptr && item < arguments.items) {
    using Record = Levels<float>;
    Record* const line = arguments.levels.of(channel, item);
    // A peak is known to within a factor of 2. A line has twice as many positions as points.
    const float peak = line[1].peak;
    const float norm = join(line, &Record::source);
    const float source = norm == 0 ? 0 : highest(norm, kPeakWeight * arguments.gain * peak);
    *line = {join(line, &Record::product), source, peak};
  }
  if (arguments.taps_levels.data != nullptr) {
    using Record = TapsLevels<float>;
    Record* const term = arguments.taps_levels.of(channel, item);
    *term = {join(term, &Record::gradient), join(term, &Record::input),
             join(term, &Record::product)};
  }
}

}  // namespace halfwave

#include "ops/src/engines/line/engine.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/polar.h>
#include <ATen/ops/view_as_real.h>

#include <cmath>
#include <numbers>

#include "ops/src/engines/common/placement.h"

namespace halfwave {
namespace {

at::Tensor counting(int64_t count, at::Device device) {
  return at::arange(count, at::device(device).dtype(at::kDouble));
}

// Of the rows that the stages before this one leave.
at::Tensor row_phases(const std::vector<int>& radices, size_t stage, at::Device device) {
  at::Tensor phases = at::full({1}, -0.25, at::device(device).dtype(at::kDouble));
  for (size_t i = 0; i < stage; ++i)
    phases = phases.unsqueeze(1).add(counting(radices[i], device)).div(radices[i]).flatten();
  return phases;
}

at::Tensor on_plain_line(const at::Tensor& samples, const Axis& axis, Role role) {
  if (role == Role::kInput) return folds_line(axis) ? pad(samples, 2, axis) : samples;
  const int64_t spacing = line_spacing(axis, role);
  if (spacing == 1) return samples;
  at::Tensor spaced =
      samples.new_zeros({samples.size(0), samples.size(1), plain_line(axis).length(role)});
  spaced.slice(2, 0, {}, spacing).copy_(samples);
  return spaced;
}

}  // namespace

at::Tensor LineTiles::cut(const at::Tensor& samples, Role role) const {
  const at::Tensor lines = on_plain_line(samples, job.problem.axes()[0], role);
  const Axis axis = plain_line(job.problem.axes()[0]);
  const LineWindow window = plan.window(axis, role, backward);
  const int64_t count = window.end - window.begin;
  at::Tensor tiles = (role == Role::kTaps ? lines.flip(2) : lines).unsqueeze(2);
  if (role != Role::kTaps && plan.step > 0) {
    const bool wraps = axis.repeats_samples() && role == (backward ? Role::kOutput : Role::kInput);
    const at::Tensor laps = wraps ? lines.repeat({1, 1, 3}) : lines;
    const int64_t start = window.first + window.begin + (wraps ? axis.size : 0);
    const int64_t extent = int64_t{plan.tiles(axis, backward) - 1} * plan.step + count;
    const int64_t before = std::max<int64_t>(-start, 0);
    const int64_t after = std::max<int64_t>(start + extent - laps.size(2), 0);
    tiles = at::constant_pad_nd(laps, {before, after})
                .narrow(2, start + before, extent)
                .unfold(2, count, plan.step);
  }
  return at::constant_pad_nd(tiles, {window.begin, plan.fft_size() - window.end});
}

at::Tensor LineTiles::paste(const at::Tensor& tiles, Role role) const {
  const Axis& axis = job.problem.axes()[0];
  const LineWindow window = plan.window(axis, role, backward);
  const at::Tensor lines = tiles.slice(3, window.begin, window.end)
                               .flatten(2)
                               .narrow(2, 0, plain_line(axis).length(role));
  if (role == Role::kInput) return folds_line(axis) ? fold(lines, 2, axis) : lines;
  return (role == Role::kTaps ? lines.flip(2) : lines).slice(2, 0, {}, line_spacing(axis, role));
}

at::Tensor roots_of_unity(const at::Tensor& turns) {
  return at::polar(at::ones_like(turns), turns.frac().mul(-2 * std::numbers::pi));
}

at::Tensor line_matrices(const LineRadices& radices, int stage, at::Device device) {
  const std::vector<int> stages = radices.stages();
  const int radix = stages[stage];
  const at::Tensor points = counting(radix, device);
  const at::Tensor frequencies = stage + 1 == std::ssize(stages)
                                     ? points.unsqueeze(0)
                                     : row_phases(stages, stage, device).unsqueeze(1).add(points);
  const at::Tensor turns = frequencies.unsqueeze(2).mul(points).div(radix);
  // An imaginary part comes in a quarter of a turn ahead.
  return at::view_as_real(roots_of_unity(at::cat({turns, turns.sub(0.25)}, 2)))
      .transpose(2, 3)
      .flatten(1, 2)
      .div(std::sqrt(radix));
}

at::Tensor line_twiddles(const LineRadices& radices, at::Device device) {
  const std::vector<int> stages = radices.stages();
  return roots_of_unity(row_phases(stages, stages.size() - 1, device)
                            .unsqueeze(1)
                            .mul(counting(radices.across, device))
                            .div(radices.across));
}

}  // namespace halfwave

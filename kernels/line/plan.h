// Plans a depthwise 1-D convolution on tensor cores: its size class, its radices and its tiles.
//
// The taps are reversed and delayed by a few zeros. Output o is then at position o + shift of
// their true convolution with the input, and `shift` is a whole number of vectors.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/core/planning/describe.h"
#include "kernels/core/repair.h"
#include "kernels/line/shape.h"

namespace halfwave {

inline constexpr int kLongestSampleStride = 1 << 28;

// The stages of a line, from the first. Their product is its number of complex points.
struct LineRadices {
  std::array<int, 2> passes{1, 1};  // Through main memory. A radix of 1 is no stage.
  int group_warps = 1;
  int down = 16;
  int across = 16;

  [[nodiscard]] int rows() const { return passes[0] * passes[1]; }
  [[nodiscard]] int row_points() const { return group_warps * down * across; }
  [[nodiscard]] int points() const { return rows() * row_points(); }
  [[nodiscard]] std::vector<int> stages() const;
};

// The kernels convolve with no stride or dilation, and pad only with zeros, or circularly to keep
// the length. This is the axis of that kind which holds the given one: zeros stand between its
// taps, only some of its outputs count, and any other padding is a part of its input.
Axis plain_line(const Axis& axis);
// How far apart a tensor's samples stand on that axis.
int64_t line_spacing(const Axis& axis, Role role);
// Whether the padding is a part of the input, so that its gradient must be folded onto the samples.
bool folds_line(const Axis& axis);

// Which samples of a tensor each tile holds: see Lines. Taps count in convolution's order.
struct LineWindow {
  int first = 0;
  int begin = 0;
  int end = 0;
};

namespace line {

struct Plan {
  LineRadices radices;
  Scalar operand{};
  int delay = 0;
  int shift = 0;
  int step = 0;  // That overlap-save tiles advance by, or 0 if one transform holds the whole line.
  // Each channel is one staged line. Its two gradients are then products with one spectrum, dy's.
  bool lone = false;
  Chunks chunks{};

  [[nodiscard]] bool staged() const { return radices.rows() > 1; }
  [[nodiscard]] int fft_size() const { return 2 * radices.points(); }
  // As for a plane: with the peak in [2^e, 2^(e+1)), the norm is under 2^15.
  [[nodiscard]] int peak_exponent() const;
  // Whether a stage's matrix is a sum of two in fp16. With two passes there are so many roundings
  // that theirs are worth saving, and they wait for memory anyway.
  [[nodiscard]] bool splits_table(int stage) const;

  // Forward tiles share out the outputs, and backward ones the inputs.
  [[nodiscard]] int tiles(const Axis& axis, bool backward) const;
  [[nodiscard]] LineWindow window(const Axis& axis, Role role, bool backward) const;
};

Supported<Plan> plan(const Job& job);
PerResult<double> cost(const Job& job, const Plan& plan);
void describe(std::ostream& text, const Job& job, const Plan& plan, Role made);
inline int64_t workspace(const Job& /*job*/, const Plan& plan) { return plan.chunks.workspace; }
AxisPlans fft_sizes(const Plan& plan, Role made);
NoiseModel noise_model(const Job& job, const Plan& plan, Role made);

}  // namespace line

// Whole if it fits these radices, else in tiles. Nothing if the taps leave too little of a tile.
std::optional<line::Plan> place_line(const Axis& axis, const LineRadices& radices,
                                     Format precision);

enum class LineEngine : std::uint8_t { kEither, kFused, kStaged };

// Why the line kernels cannot serve the problem, or nothing if they can.
std::string_view line_unsupported_reason(const Problem& problem, Format precision,
                                         const Device& device,
                                         LineEngine engine = LineEngine::kEither);

// The cheapest plan. The problem must be supported.
line::Plan plan_line(const Problem& problem, Format precision, const Device& device,
                     LineEngine engine = LineEngine::kEither);

// Of the forward pass on an H100, roughly, without the launches.
double line_seconds(const Problem& problem, const line::Plan& plan);

// Fills in `warp_groups` and what follows it. Nothing if it does not fit. Where a channel transpose
// does not, its lines are no longer `channels_last`.
std::optional<LineShape> arrange(LineShape shape, const Device& device);
LinePassShape arrange(LinePassShape shape, const Device& device);

// Whether every pass has kernels that fit, with each gradient in one of its own if need be.
bool rows_fit(const LineRadices& radices, Scalar operand, const Device& device);
bool pass_fits(const line::Plan& plan, const Device& device);

}  // namespace halfwave

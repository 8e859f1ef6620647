#include "kernels/plan/tile_search.h"

#include <algorithm>
#include <numeric>

#include "kernels/plan/plane_cost.h"
#include "kernels/plan/plane_work.h"

namespace halfwave {
namespace {

constexpr int kLongestPeriod = 192;
constexpr int kMostTaps = 128;
constexpr int kMostDepthTaps = 16;
// The kernel counts tiles and positions in 32 bits.
constexpr int64_t kMostTiles = int64_t{1} << 30;
constexpr int64_t kLongestAxis = int64_t{1} << 28;

struct AxisChoice {
  AxisTiles tiles;
  AxisPlan plan;
};

// The outputs that one phase's tiles must advance over.
int64_t length_to_cover(const Axis& axis, Cut cut) {
  const int64_t inputs = axis.repeats_samples() ? axis.padded() : axis.size;
  const int64_t length =
      std::max(axis.outputs(), cut.backward ? divide_up(inputs, axis.stride) : 0);
  return divide_up(length,
                   cut.interleaved ? axis.dilation / std::gcd(axis.dilation, axis.stride) : 1);
}

// A volume's depth is cut only to fill the card, since each piece starts with planes of overlap.
std::vector<AxisChoice> depth_choices(const Axis& axis, bool backward) {
  std::vector<AxisChoice> choices;
  Cut cut{.outputs = 0, .backward = backward, .interleaved = true};
  const int64_t length = length_to_cover(axis, cut);
  for (const int pieces : {1, 2, 3, 4, 8, 16}) {
    const auto outputs = static_cast<int>(round_up(divide_up(length, pieces), length > 4 ? 4 : 1));
    if (std::exchange(cut.outputs, outputs) != outputs)
      choices.push_back({cut_axis(axis, cut), {}});
  }
  return choices;
}

class PlaneChoices {
 public:
  // The last axis's frequencies are an mma's 16 rows; the other's are its 8 columns.
  PlaneChoices(const Axis& axis, bool backward, bool last, bool aligned)
      : axis_(axis), unit_(last ? 16 : 8), aligned_(aligned) {
    add(whole_axis(axis));
    add_cuts({.backward = backward});
    if (axis.dilation > 1) add_cuts({.backward = backward, .interleaved = true});
  }

  std::vector<AxisChoice> choices;

 private:
  [[nodiscard]] int64_t period_of(const AxisTiles& tiles) const {
    return round_up(tiles.tile.shortest_period(), unit_);
  }

  void add(const AxisTiles& tiles) {
    const int64_t period = period_of(tiles);
    if (period > kLongestPeriod) return;
    choices.push_back({tiles, {period, 1, {static_cast<int>(period / 2)}}});
  }

  // Of the tiles that need one period, only the largest are any use, and those of whole blocks.
  void add_cuts(Cut cut) {
    const int64_t length = length_to_cover(axis_, cut);
    AxisTiles next = cut_axis(axis_, cut);
    for (; period_of(next) <= kLongestPeriod; ++cut.outputs) {
      const AxisTiles tiles = next;
      next = cut_axis(axis_, {cut.outputs + 1, cut.backward, cut.interleaved});
      const bool enough = cut.outputs >= length;
      if (enough && !cut.interleaved && axis_.shortest_period() <= kLongestPeriod) return;
      const bool largest = enough || period_of(next) > period_of(tiles);
      if (cut.outputs % 8 == 0 || largest) add(aligned_ ? best_aligned(cut, tiles) : tiles);
      if (enough) return;
    }
  }

  // Aligned windows move more bytes at a time, so take all the alignment that is free.
  [[nodiscard]] AxisTiles best_aligned(Cut cut, const AxisTiles& plain) const {
    const Role overlapping = cut.backward ? Role::kOutput : Role::kInput;
    const auto blocks = [&](const AxisTiles& tiles) {
      return divide_up(tiles.window(overlapping).count, 8);
    };
    for (cut.alignment = std::gcd(8, plain.window(overlapping).step); cut.alignment > 1;
         cut.alignment /= 2) {
      const AxisTiles tiles = cut_axis(axis_, cut);
      if (period_of(tiles) == period_of(plain) && blocks(tiles) == blocks(plain)) return tiles;
    }
    return plain;
  }

  const Axis& axis_;
  int unit_;
  bool aligned_;
};

struct Choice {
  Tiling tiling;
  double seconds = 0;
};

// Tries the tilings with the least work first, until the rest cannot win.
std::optional<Choice> fastest(const PlaneTask& task, const std::vector<Tiling>& tilings) {
  constexpr int kMostTried = 48;
  constexpr double kWorthCutting = 1.02;  // Whole planes share kernels more, and are more accurate.
  std::vector<std::pair<double, const Tiling*>> ranked;
  for (const Tiling& tiling : tilings) {
    const PlaneShape shape = plane_kernel(task, tiling).shape;
    const int64_t tiles = std::max<int64_t>(task.problem.batch, 1) * tiling.count();
    ranked.emplace_back(PlaneCost::least_seconds(task, shape, tiles), &tiling);
  }
  std::ranges::sort(ranked);

  std::optional<Choice> best;
  double best_score = 0;
  int tried = 0;
  for (const auto& [least, tiling] : ranked) {
    if (best && (least >= best_score || tried >= kMostTried)) break;
    const std::optional<PlaneLaunch> launch = plan_plane(task, *tiling);
    if (!launch) continue;
    const PlaneShape& shape = launch->kernel.shape;
    const bool whole = shape.source.down.whole() && shape.source.across.whole();
    if (const double score = launch->seconds * (whole ? 1 : kWorthCutting);
        !best || score < best_score) {
      best = {*tiling, launch->seconds};
      best_score = score;
    }
    if (needed_registers(shape) <= allowed_registers(shape)) ++tried;
  }
  return best;
}

}  // namespace

std::string_view tiling_obstacle(const Problem& problem) {
  if (problem.rank < 2) return "it serves only 2-D and 3-D convolution";
  if (!problem.depthwise()) return "it serves only depthwise layers, with one filter a channel";
  if (problem.rank == 3 && problem.axes()[0].taps > kMostDepthTaps) {
    return "it serves volumes with up to 16 taps in depth";
  }
  for (const Axis& axis : problem.axes()) {
    if (axis.taps > kMostTaps) return "it serves up to 128 taps an axis";
    if (std::max({axis.padded(), axis.stride * 256, axis.dilation * 256}) > kLongestAxis) {
      return "it serves axes of up to 2^28 samples, and strides and dilations of up to 2^20";
    }
  }
  const int64_t row = problem.axes().back().padded() * problem.axes()[problem.rank - 2].dilation;
  if (row > kLongestRow / (problem.channels_last ? problem.groups : 1)) {
    return "it serves rows of up to 2^26 values, times their dilation";
  }
  if (std::max(problem.batch, problem.groups) > kMostTiles) {
    return "it takes up to 2^30 items and 2^30 channels";
  }
  return {};
}

std::vector<Tiling> candidate_tilings(const Problem& problem, bool backward) {
  std::vector<Tiling> tilings(1);
  for (int i = 0; i < problem.rank; ++i) {
    const Axis& axis = problem.axes()[i];
    const bool last = i + 1 == problem.rank;
    const std::vector<AxisChoice> choices =
        i + 2 < problem.rank
            ? depth_choices(axis, backward)
            : PlaneChoices(axis, backward, last, last && !problem.channels_last).choices;
    std::vector<Tiling> longer;
    for (Tiling tiling : tilings) {
      const int64_t most = kMostTiles / std::max<int64_t>(problem.batch, 1) / tiling.count();
      for (const AxisChoice& choice : choices) {
        tiling.axes[i] = choice.tiles;
        tiling.periods[i] = choice.plan;
        if (choice.tiles.count <= most) longer.push_back(tiling);
      }
    }
    tilings = std::move(longer);
  }
  return tilings;
}

std::optional<Tilings> plan_tiles(const Problem& problem, Format precision, const Device& device) {
  if (!tiling_obstacle(problem).empty()) return std::nullopt;
  const auto search = [&](PlanePass pass, const std::vector<Tiling>& tilings) {
    return fastest({problem, precision, pass, device}, tilings);
  };
  const auto output = search(PlanePass::forward(), candidate_tilings(problem, false));
  const std::vector<Tiling> backward = candidate_tilings(problem, true);
  const auto input = search({true, true, false, false}, backward);
  const auto taps = search({true, false, true, true}, backward);
  if (!output || !input || !taps) return std::nullopt;

  const auto both = search({true, true, true, true}, backward);
  const double apart = input->seconds + taps->seconds;
  Tilings tilings{.joint_gradients = both && both->seconds <= apart};
  tilings.making(Role::kOutput) = output->tiling;
  tilings.making(Role::kInput) = tilings.joint_gradients ? both->tiling : input->tiling;
  tilings.making(Role::kTaps) = tilings.joint_gradients ? both->tiling : taps->tiling;
  tilings.forward_seconds = output->seconds;
  return tilings;
}

}  // namespace halfwave

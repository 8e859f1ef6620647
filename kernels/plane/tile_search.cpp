#include "kernels/plane/plan.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "kernels/plane/arrangement.h"
#include "kernels/plane/cost.h"

namespace halfwave {
namespace {

constexpr int kLongestFftSize = 192;
constexpr int64_t kShortAxis = 64;
constexpr int kMostTaps = 128;
constexpr int kMostDepthTaps = 16;
// The kernel counts tiles and positions in 32 bits.
constexpr int64_t kMostTiles = int64_t{1} << 30;
constexpr int64_t kLongestAxis = int64_t{1} << 28;

struct AxisChoice {
  AxisTiles tiles;
  AxisPlan plan;
};

// Each class of whole planes has its own kernels, so long axes are cut unless the filter is long
// too.
bool may_be_whole(const Axis& axis) {
  return axis.shortest_fft_size() <= kLongestFftSize &&
         axis.size <= std::max(kShortAxis, 2 * axis.span());
}

// Rounds up to one of two values an octave, so that varying sizes share kernels.
int64_t planning_size(int64_t size) {
  const auto octave = static_cast<int64_t>(std::bit_floor<uint64_t>(size));
  return round_up(size, std::max<int64_t>(octave / 2, 1));
}

// The problem that tiles are chosen for. Odd rows stay odd, since they are slower to move.
Problem rounded_up(Problem problem) {
  problem.batch = planning_size(problem.batch);
  for (int i = 0; i < problem.rank; ++i) {
    Axis& axis = problem.all_axes[i];
    if (i + 2 >= problem.rank && may_be_whole(axis)) continue;
    const bool odd = i + 1 == problem.rank && axis.size % 2 == 1 && !problem.channels_last;
    axis.size = odd ? planning_size(axis.size + 1) - 1 : planning_size(axis.size);
  }
  return problem;
}

// Takes the tiles back to the true sizes.
Tiling fitted(Tiling tiling, const Problem& problem) {
  for (int i = 0; i < problem.rank; ++i) {
    AxisTiles& tiles = tiling.axes[i];
    if (!tiles.whole) tiles = cut_axis(problem.axes()[i], tiles.cut);
  }
  return tiling;
}

// The outputs that one phase's tiles must advance over.
int64_t length_to_cover(const Axis& axis, Cut cut) {
  const int64_t inputs = axis.repeats_samples() ? axis.padded() : axis.size;
  const int64_t length =
      std::max(axis.outputs(), cut.backward ? divide_up(inputs, axis.stride) : 0);
  return divide_up(length,
                   cut.interleaved ? axis.dilation / std::gcd(axis.dilation, axis.stride) : 1);
}

// A volume's depth is cut only to fill the card, since each chunk starts with planes of overlap.
std::vector<AxisChoice> depth_choices(const Axis& axis, bool backward) {
  std::vector<AxisChoice> choices;
  Cut cut{.outputs = 0, .backward = backward, .interleaved = true};
  const int64_t length = length_to_cover(axis, cut);
  for (const int chunks : {1, 2, 3, 4, 8, 16}) {
    const auto outputs = static_cast<int>(round_up(divide_up(length, chunks), length > 4 ? 4 : 1));
    if (std::exchange(cut.outputs, outputs) != outputs)
      choices.push_back({cut_axis(axis, cut), {}});
  }
  return choices;
}

class PlaneChoices {
 public:
  PlaneChoices(const Axis& axis, bool backward, bool last, bool aligned)
      : axis_(axis), last_(last), aligned_(aligned) {
    if (may_be_whole(axis)) add(whole_axis(axis));
    add_cuts({.backward = backward});
    if (axis.dilation > 1) add_cuts({.backward = backward, .interleaved = true});
  }

  std::vector<AxisChoice> choices;

 private:
  // The last axis's frequencies are an mma's 16 rows; the other's are its 8 columns.
  [[nodiscard]] int64_t fft_size_of(const AxisTiles& tiles) const {
    return round_up(tiles.tile.shortest_fft_size(), last_ ? 16 : 8);
  }

  void add(const AxisTiles& tiles) {
    const int64_t fft_size = fft_size_of(tiles);
    if (fft_size > kLongestFftSize) return;
    choices.push_back({tiles, {fft_size, 1, {static_cast<int>(fft_size / 2)}}});
  }

  // Of the tiles that need one FFT size, only the largest are any use, and those of whole blocks.
  void add_cuts(Cut cut) {
    const int64_t length = length_to_cover(axis_, cut);
    AxisTiles next = cut_axis(axis_, cut);
    for (; fft_size_of(next) <= kLongestFftSize; ++cut.outputs) {
      const AxisTiles tiles = next;
      next = cut_axis(axis_, {cut.outputs + 1, cut.backward, cut.interleaved});
      const bool enough = cut.outputs >= length;
      if (enough && !cut.interleaved && may_be_whole(axis_)) return;
      const bool largest = enough || fft_size_of(next) > fft_size_of(tiles);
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
      if (fft_size_of(tiles) == fft_size_of(plain) && blocks(tiles) == blocks(plain)) return tiles;
    }
    return plain;
  }

  const Axis& axis_;
  bool last_;
  bool aligned_;
};

struct Choice {
  Tiling tiling;
  double seconds = 0;  // With its handicap.
};

bool is_shared(const Tiling& tiling, int rank) {
  const auto is_plain = [](const AxisTiles& tiles) {
    return !tiles.whole && tiles.cut.outputs % 16 == 0;
  };
  return std::all_of(tiling.axes.begin(), tiling.axes.begin() + rank, is_plain) &&
         tiling.axes[rank - 2].cut.outputs == tiling.axes[rank - 1].cut.outputs;
}

// Tries the tilings with the least work first, until the rest cannot win.
std::optional<Choice> fastest(const PlaneTask& task, const std::vector<Tiling>& tilings,
                              double lead) {
  constexpr int kMostTried = 48;
  // Beyond this, spills cost more than any tile gains, and so does the time to compile them.
  constexpr int kMostRegisters = 400;
  constexpr double kWorthCutting = 1.02;  // Whole planes share kernels more, and are more accurate.
  const auto handicap = [&](const Tiling& tiling) {
    return is_shared(tiling, task.problem.rank) ? 1 : lead;
  };
  std::vector<std::pair<double, const Tiling*>> ranked;
  for (const Tiling& tiling : tilings) {
    const PlaneShape shape = plane_kernel(task, tiling).shape;
    if (needed_registers(shape) > kMostRegisters) continue;
    const int64_t tiles = std::max<int64_t>(task.problem.batch, 1) * tiling.count();
    ranked.emplace_back(PlaneCost::least_seconds(task, shape, tiles) * handicap(tiling), &tiling);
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
    if (const double score = launch->seconds * handicap(*tiling) * (whole ? 1 : kWorthCutting);
        !best || score < best_score) {
      best = {*tiling, launch->seconds * handicap(*tiling)};
      best_score = score;
    }
    if (needed_registers(shape) <= allowed_registers(shape)) ++tried;
  }
  return best;
}

// The tilings that are worth a thought, whether or not they fit a card.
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
        tiling.fft_sizes[i] = choice.plan;
        if (choice.tiles.count <= most) longer.push_back(tiling);
      }
    }
    tilings = std::move(longer);
  }
  return tilings;
}

}  // namespace

std::string_view tiling_unsupported_reason(const Problem& problem) {
  if (problem.rank < 2) return "it serves only 2-D and 3-D convolution";
  if (!problem.depthwise()) return "it serves only depthwise layers, with one filter a channel";
  if (problem.rank == 3 && problem.axes()[0].taps > kMostDepthTaps) {
    return "it serves volumes with up to 16 taps in depth";
  }
  for (const Axis& axis : problem.axes()) {
    if (axis.taps > kMostTaps) return "it serves up to 128 taps an axis";
    if (axis.padded() > kLongestAxis || axis.stride * axis.dilation > kLongestAxis / 256) {
      return "it serves axes of up to 2^28 samples, and a stride times dilation of up to 2^20";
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

std::optional<Tilings> plan_tiles(const Problem& problem, Format precision, const Device& device,
                                  double lead) {
  if (!tiling_unsupported_reason(problem).empty()) return std::nullopt;
  const Problem planned = rounded_up(problem);
  const auto search = [&](PlanePass pass, const std::vector<Tiling>& tilings) {
    return fastest({planned, precision, pass, device}, tilings, lead);
  };
  const auto output = search(PlanePass::forward(), candidate_tilings(planned, false));
  const std::vector<Tiling> backward = candidate_tilings(planned, true);
  const auto input = search({true, true, false, false}, backward);
  const auto taps = search({true, false, true, true}, backward);
  if (!output || !input || !taps) return std::nullopt;

  const auto both = search({true, true, true, true}, backward);
  const double apart = input->seconds + taps->seconds;
  Tilings tilings{.joint_gradients = both && both->seconds <= apart};
  tilings.making(Role::kOutput) = fitted(output->tiling, problem);
  tilings.making(Role::kInput) = fitted((tilings.joint_gradients ? both : input)->tiling, problem);
  tilings.making(Role::kTaps) = fitted((tilings.joint_gradients ? both : taps)->tiling, problem);
  return tilings;
}

}  // namespace halfwave

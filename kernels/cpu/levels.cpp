// fp32 has bits to spare, so these take simple bounds where the GPU's kernels measure.
#include "kernels/cpu/levels.h"

#include <algorithm>
#include <cmath>

namespace halfwave::cpu {

PassNorms::PassNorms(const Problem& problem, const CpuPass& pass, Levels<float>* levels,
                     TapsLevels<float>* taps_levels)
    : problem_(problem), pass_(pass), levels_(levels), taps_levels_(taps_levels) {
  if (levels == nullptr && taps_levels == nullptr) return;
  const int64_t tiles = pass.tiling.count();
  const int64_t sources = problem.groups * pass.sources(problem);
  const int64_t results = problem.groups * pass.results(problem);
  memory_.resize(problem.batch * tiles * (sources + (pass.backward ? 2 : 1) * results));
  source = {memory_.data(), sources, tiles};
  const NormTable made{source.of(problem.batch, 0), results, tiles};
  if (levels != nullptr) result = made;
  if (taps_levels != nullptr) input = made.from_item(problem.batch);
}

void PassNorms::write_levels() const {
  if (levels_ != nullptr) write_result_levels();
  if (taps_levels_ != nullptr) write_taps_levels();
}

void PassNorms::write_result_levels() const {
  const int64_t sources = pass_.sources(problem_);
  const int64_t results = pass_.results(problem_);
  const int64_t tiles = source.tiles;
  // The products of a group's channels may cancel. None exceeds what the filter's L1 norm allows.
  const auto taps = static_cast<float>(problem_.plane_size(Role::kTaps));
  const float gain = sources > 1 ? std::max(kCoherence * std::sqrt(taps), 1.F) : 1;
  for (int64_t group = 0; group < problem_.batch * problem_.groups; ++group) {
    for (int64_t tile = 0; tile < tiles; ++tile) {
      TileNorms loudest;
      for (int64_t i = group * sources; i < (group + 1) * sources; ++i) {
        const auto [l2, peak] = source.norms[i * tiles + tile];
        loudest = {l2 > loudest.l2 || is_nan(l2) ? l2 : loudest.l2, std::max(loudest.peak, peak)};
      }
      for (int64_t i = group * results; i < (group + 1) * results; ++i) {
        const float product = loudest.l2 == 0 ? 0 : result.norms[i * tiles + tile].l2;
        levels_[i * tiles + tile] = {product, gain * loudest.l2, loudest.peak};
      }
    }
  }
}

void PassNorms::write_taps_levels() const {
  // No lag of a correlation exceeds the product of the norms. Only a long tile with a filter nearly
  // as long has more lags than this, and the gradient then shows most of them itself.
  constexpr double kMostLags = 1 << 16;
  const double points = real(point_count(pass_.tiling.fft_sizes));
  const double gain = std::sqrt(1 + std::min(points, kMostLags) / 4);
  const int64_t inputs = problem_.group_inputs;
  std::vector<double> energies(inputs);
  for (int64_t output = 0; output < source.channels; ++output) {
    std::ranges::fill(energies, 0);
    for (int64_t item = 0; item < problem_.batch; ++item) {
      const TileNorms* const gradient = source.of(item, output);
      const TileNorms* const first = input.of(item, output / problem_.group_outputs * inputs);
      for (int64_t tile = 0; tile < source.tiles; ++tile) {
        for (int64_t i = 0; i < inputs; ++i) {
          const double product = double{gradient[tile].l2} * first[i * source.tiles + tile].l2;
          energies[i] += product * product;
        }
      }
    }
    for (int64_t i = 0; i < inputs; ++i)
      taps_levels_[output * inputs + i] = {0, 0, static_cast<float>(gain * std::sqrt(energies[i]))};
  }
}

}  // namespace halfwave::cpu

#include "kernels/cpu/plan/plan.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/arithmetic.h"
#include "kernels/cpu/plan/pass.h"

namespace halfwave {
namespace {

constexpr double kBundleCycles = 600;
constexpr double kRowCycles = 12;      // For each lane.
constexpr double kStridedCycles = 3;   // For an element that has no neighbour in its vector.
constexpr double kProductCycles = 4;   // For a complex vector.
constexpr double kMatrixCycles = 2.6;  // The same, in a matrix product.
constexpr double kTensorByteCycles = 0.2;
constexpr double kSharedByteCycles = 0.12;
constexpr double kFreshByteCycles = 0.3;  // The first touch of a workspace.
constexpr double kStageCycles = 10000;    // To start and join the threads.

}  // namespace

CpuCost::CpuCost(const CpuTask& task, const CpuPass& pass)
    : task_(task),
      problem_(task.problem),
      tile_(problem_, pass),
      input_(transform_cycles(pass, Role::kInput)),
      taps_(transform_cycles(pass, Role::kTaps)),
      output_(transform_cycles(pass, Role::kOutput)) {}

double CpuCost::cycles(const CpuPass& pass, CpuResults made) const {
  const double inputs = real(problem_.group_inputs * problem_.plane_size(Role::kInput));
  const double outputs = real(problem_.group_outputs * problem_.plane_size(Role::kOutput));
  const double bytes = real(problem_.batch * problem_.groups * problem_.dtype.bytes()) *
                       (outputs + (made.result && made.grad_taps ? 2 : 1) * inputs);
  return kTensorByteCycles * bytes +
         (pass.use == LaneUse::kChannels ? staged_cycles(pass, made) : fused_cycles(pass, made));
}

// Of one bundle, either way.
double CpuCost::transform_cycles(const CpuPass& pass, Role role) const {
  std::array<double, kMaxRank> samples{1, 1, 1};
  std::array<double, kMaxRank> stages{};
  for (int i = 0; i < tile_.rank; ++i) {
    const int axis = kMaxRank - tile_.rank + i;
    samples[axis] = real(pass.tiling.axes[i].tile.length(role));
    stages[axis] = cpu_radices(tile_.lengths[axis], pass.lanes).cycles;
  }
  const double lanes = pass.lanes;
  const double half = real(tile_.lengths[2]);
  const bool by_pixels = problem_.channels_last && role != Role::kTaps;
  const bool spread =
      role != Role::kTaps && pass.tiling.axes[tile_.rank - 1].window(role).pitch > 1;
  const double transposing = 1.5 * std::log2(lanes);
  if (pass.use == LaneUse::kSamples) {
    const bool spaced = pass.tiling.axes[0].tile.placement(role).step > 1;
    const double each = by_pixels || spread || spaced ? kStridedCycles : 3 / lanes;
    const double across = cpu_radices(pass.lanes, pass.lanes).cycles + 2 * transposing;
    return kBundleCycles + samples[2] * each + half * (stages[2] + across + 4);
  }
  const bool adjacent = by_pixels && (pass.use == LaneUse::kChannels ||
                                      (problem_.depthwise() && pass.units_in_vector == 1));
  const double moving =
      adjacent
          ? 5 * samples[2]
          : lanes * kRowCycles +
                samples[2] * (transposing + (by_pixels || spread ? lanes * kStridedCycles : 2));
  // A row that is too long for L1 makes more trips to L2.
  const double row = (moving + half * (stages[2] + 1)) * (half * lanes > 2048 ? 1.3 : 1);
  const double plane = samples[1] * row + half * real(tile_.lengths[1]) * stages[1];
  return kBundleCycles + samples[0] * plane + real(tile_.spectrum) * stages[0];
}

// For a thread that cycles through so much memory.
double CpuCost::slowdown(int64_t complex_vectors) const {
  const double caches = real(complex_vectors) * 8 * task_.lanes / task_.cache_bytes;
  return 1 + 0.2 * std::min(caches, 2.0) + 0.15 * std::log2(std::max(caches, 1.0));
}

double CpuCost::fused_cycles(const CpuPass& pass, CpuResults made) const {
  const int64_t sources = pass.sources(problem_);
  const int64_t results = pass.results(problem_);
  const int64_t count = (made.result ? 1 : 0) + (made.grad_taps ? 1 : 0);
  const double round = real(sources) * (pass.backward ? output_ : input_) +
                       real(count * results) * ((pass.backward ? input_ : output_) +
                                                real(sources * tile_.spectrum) * kProductCycles);
  const int64_t filters = (made.result ? 1 : 0) + (made.grad_taps ? pass.slices : 0);
  const int64_t used = count * sources * results * tile_.spectrum + tile_.staging +
                       (sources + count * results - (problem_.depthwise() ? 1 : 0)) * tile_.partial;
  return real(pass.group_vectors(problem_)) * slowdown(used) *
         (real(pass.rounds(problem_)) * round + real(filters * sources * results) * taps_);
}

double CpuCost::staged_cycles(const CpuPass& pass, CpuResults made) const {
  const double sources = real(pass.sources(problem_));
  const double source_vectors = real(divide_up(pass.sources(problem_), pass.lanes));
  const int64_t vectors = divide_up(pass.results(problem_), pass.lanes);
  const double units = real(pass.units(problem_));
  const double unit_chunks = real(divide_up(pass.units(problem_), pass.unit_chunk));
  const double vector_chunks = real(divide_up(vectors, pass.vector_chunk));
  const double count = (made.result ? 1 : 0) + (made.grad_taps ? 1 : 0);

  const double source_spectra = units * source_vectors * (unit_chunks > 1 ? vector_chunks : 1);
  const double result_spectra = count * units * real(vectors);
  const double filter_spectra = count * sources * real(vectors);
  const double transforms = source_spectra * (pass.backward ? output_ : input_) +
                            result_spectra * (pass.backward ? input_ : output_) +
                            filter_spectra * taps_;
  const double trips = source_spectra + count * units * source_vectors * vector_chunks +
                       2 * result_spectra + filter_spectra * (1 + unit_chunks);
  const double spectrum = real(tile_.spectrum);
  const double bytes = 8 * pass.lanes * spectrum;
  const double kept = count * sources * real(pass.vector_chunk) +
                      real(pass.unit_chunk) * (source_vectors + real(pass.vector_chunk));
  // Each product of matrices has its sums to start and to store.
  const double products = count * real(vectors) * (units * sources + 4 * (units + sources));
  const double group = transforms * slowdown(tile_.partial + tile_.staging) +
                       products * spectrum * kMatrixCycles + trips * bytes * kSharedByteCycles +
                       (1 + 2 * count) * unit_chunks * vector_chunks * kStageCycles;
  return real(problem_.groups) * group + kept * bytes * kFreshByteCycles;
}

}  // namespace halfwave

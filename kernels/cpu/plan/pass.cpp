#include "kernels/cpu/plan/pass.h"

#include <algorithm>

namespace halfwave {
namespace {

constexpr int64_t kStripBytes = 10 << 10;
constexpr int64_t kRowBlockBytes = 8 << 10;

}  // namespace

CpuTile::CpuTile(const Problem& problem, const CpuPass& pass) : rank(problem.rank) {
  std::array<int64_t, kMaxRank> samples{1, 1, 1};
  for (int i = 0; i < rank; ++i) {
    const Axis& tile = pass.tiling.axes[i].tile;
    lengths[kMaxRank - rank + i] = pass.tiling.fft_sizes[i].fft_size;
    samples[kMaxRank - rank + i] = std::max({tile.size, tile.taps, tile.outputs()});
  }
  const int64_t lanes = pass.lanes;
  const bool along = pass.use == LaneUse::kSamples;
  lengths[2] /= along ? 2 * lanes : 2;
  row_pitch = lengths[2] | 1;
  plane_pitch = lengths[1] * lengths[2] | 1;
  spectrum = lengths[0] * lengths[1] * lengths[2];
  spectrum_pitch = spectrum | 1;

  const int64_t line = rank == 1 ? 1 : lengths[kMaxRank - rank];
  strip = std::min(spectrum, line * std::max<int64_t>(kStripBytes / (8 * lanes) / line, 1));
  partial = rank == 3 ? samples[0] * plane_pitch : samples[1] * row_pitch;
  plane = rank == 3 ? samples[1] * row_pitch : 0;
  // A run is copied in whole vectors, so each lane has room to spare.
  row_block = round_up(std::max(samples[2], kRowBlockBytes / (4 * lanes)), 2 * lanes);
  staging = along ? lengths[2] + 1 : (row_block + lanes) / 2;
}

CpuMemory cpu_memory(const Problem& problem, const CpuPass& pass) {
  const CpuTile tile(problem, pass);
  const int64_t bytes = 8 * int64_t{pass.lanes};
  const int64_t sources = pass.sources(problem);
  const int64_t results = pass.results(problem);
  const int64_t copies = pass.backward ? 2 : 1;  // The filters' spectra, and their gradient's.
  int64_t own = tile.staging + tile.plane;
  if (pass.use == LaneUse::kChannels) {
    const int64_t spectra = copies * sources * pass.vector_chunk +
                            pass.unit_chunk * (divide_up(sources, pass.lanes) + pass.vector_chunk);
    return {spectra * tile.spectrum_pitch * bytes, (own + tile.partial) * bytes};
  }
  own += copies * sources * results * tile.spectrum_pitch + (sources + 1) * tile.strip;
  own += (sources + (problem.depthwise() ? 0 : results) + (pass.backward ? results : 0)) *
         tile.partial;
  const int64_t taps = problem.groups * sources * results * problem.plane_size(Role::kTaps);
  const bool summed = pass.backward && pass.parts() > 1;
  return {summed ? round_up(4 * taps * pass.parts(), bytes) : 0, own * bytes};
}

}  // namespace halfwave

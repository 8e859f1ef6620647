// The levels of a pass's results, from the norms that the kernels note of each tile.
#pragma once

#include <vector>

#include "kernels/core/levels.h"
#include "kernels/cpu/plan/pass.h"

namespace halfwave::cpu {

// Of a window that is read, or of the whole circular tile that is written.
struct TileNorms {
  float l2 = 0;
  float peak = 0;
};

// Those of one tensor, as [items, channels, tiles].
struct NormTable {
  TileNorms* norms = nullptr;
  int64_t channels = 0;
  int64_t tiles = 0;

  [[nodiscard]] TileNorms* of(int64_t item, int64_t channel) const {
    return norms == nullptr ? nullptr : norms + (item * channels + channel) * tiles;
  }
  [[nodiscard]] NormTable from_item(int64_t item) const { return {of(item, 0), channels, tiles}; }
};

class PassNorms {
 public:
  // Either may be null, and then nothing is noted for it. The first is [items, channels, tiles],
  // and the second has one term for each filter.
  PassNorms(const Problem& problem, const CpuPass& pass, Levels<float>* levels,
            TapsLevels<float>* taps_levels);

  // Once the kernels have filled the tables.
  void write_levels() const;

  NormTable source;
  NormTable result;
  NormTable input;

 private:
  void write_result_levels() const;
  void write_taps_levels() const;

  const Problem& problem_;
  const CpuPass& pass_;
  Levels<float>* levels_;
  TapsLevels<float>* taps_levels_;
  std::vector<TileNorms> memory_;
};

}  // namespace halfwave::cpu

// What the host and device code of the check and the repair agree on. Compiled for both.
#pragma once

#include "kernels/core/noise.h"

namespace halfwave {

// Finding a block takes longer than judging it, unless the compiler knows this much.
struct CheckLayout {
  int rank = 3;
  bool depthwise = false;
  bool channels_last = false;
  bool tiled = true;
  bool interleaved = true;  // Some tiles are.
};

struct CheckShape {
  SumFormat format;
  int vector = 1;  // Neighbours that one instruction loads.
  int team = 32;   // Threads that share a filter: one, a warp, or a whole block.
  CheckLayout layout{};
  Gating gating = Gating::kNone;
  bool one_run = false;  // A filter's taps are.

  [[nodiscard]] constexpr int threads() const { return greater(team, 128); }
};

struct CheckArguments {
  Check check;
  int count = 0;  // Of blocks, or of filters.
};

// `wanted` starts as zeros: [any, each group, each item's groups].
struct StandInArguments {
  Check check;
  int least = 0;  // Flagged blocks that are worth a transform of their group.
  bool* wanted = nullptr;
};

// A unit is one block, in some channels of a group.
struct RepairShape {
  static constexpr int kThreads = 256;
  static constexpr int kSharingChannels = 64;
  static constexpr int kStepTerms = 32;
  static constexpr int kPitch = kSharingChannels + 4;

  SumFormat format;
  bool slides = false;  // See SumAxis.
  int lanes = 4;        // That share out the terms of one row: 4 for a warp a block, or 32.
  bool shares = false;  // A unit's channels can share the gathering of its samples.
  bool tensor_cores = false;
  // Blocks that share out the terms of every sum, so that a few flags take little time.
  int cluster = 1;

  // Shared memory has the two matrices of a step, and then a vote for each warp.
  [[nodiscard]] constexpr int votes_start() const {
    return 2 * kStepTerms * kPitch * greater(scalar_bytes(format.source), 4) / 4;
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    return shares || cluster > 1 ? 4 * (votes_start() + kThreads / 32) : 0;
  }
};

// A block is *thin* if the edges of its plane leave it at most 16 results. So few often do not
// stand clear of the noise. Such blocks lie down the last column and along the last row, and each
// is repaired in *parts* of eight positions.
struct ThinEdges {
  static constexpr int kMostPositions = 16;

  struct Part {
    int block;
    int first_position;
  };

  ThinEdges() = default;
  constexpr explicit ThinEdges(const DirectSum& sum) : exist(true) {
    const Blocks& blocks = sum.blocks;
    const int last = blocks.down.value * blocks.across.value - 1;
    const int of_corner = positions(sum, last);
    const int of_column = positions(sum, blocks.across.value - 1);
    const int of_row = positions(sum, last + 1 - blocks.across.value);
    exist = of_corner > 0;
    down = of_column > 0 ? blocks.down.value : 1;
    in_plane = Divisor(down + (of_row > 0 ? blocks.across.value - 1 : 0));
    planes = Divisor(sum.depth.results);
    parts = Divisor(greater(of_corner, greater(of_column, of_row)) > Blocks::kSide ? 2 : 1);
  }

  // Of a thin block, and otherwise 0.
  [[nodiscard]] constexpr int positions(const DirectSum& sum, int block) const {
    const Position extent = sum.extent_of(sum.blocks.corner(block));
    return exist && extent.row * extent.column <= kMostPositions ? extent.row * extent.column : 0;
  }

  // In one channel of one item.
  [[nodiscard]] constexpr int count() const {
    return exist ? parts.value * in_plane.value * planes.value : 0;
  }

  // Takes it from the fastest part of an index.
  constexpr Part part(const DirectSum& sum, int& index) const {
    const int first_position = Blocks::kSide * parts.split(index);
    const int own = in_plane.split(index);
    const int across = sum.blocks.across.value;
    const int last = (planes.split(index) + 1) * sum.blocks.down.value * across - 1;
    return {last - (own < down ? own * across : own - down + 1), first_position};
  }

  bool exist = false;
  int down = 0;  // Of those in a plane, the ones in the last column.
  Divisor in_plane{};
  Divisor planes{};
  Divisor parts{};
};

struct RepairArguments {
  DirectSum sum;
  int grid = 0;  // Clusters.
  Divisor depth_taps{};
  Divisor row_taps{};
  Divisor channel_runs{};  // In a group.
  int units = 0;
  ThinEdges edges{};

  // Those of all the channels and items, eight of which go together.
  [[nodiscard]] constexpr long long thin_parts() const {
    return 1LL * edges.count() * channel_runs.value * sum.groups.value *
           divide_up(sum.items, Blocks::kSide);
  }
};

}  // namespace halfwave

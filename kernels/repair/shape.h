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

  // The two matrices of a step.
  [[nodiscard]] constexpr int shared_bytes() const {
    return shares ? 2 * kStepTerms * kPitch * greater(scalar_bytes(format.source), 4) : 0;
  }
};

struct RepairArguments {
  DirectSum sum;
  int grid = 0;
  Divisor depth_taps{};
  Divisor row_taps{};
  Divisor channel_runs{};  // In a group.
  int units = 0;
};

}  // namespace halfwave

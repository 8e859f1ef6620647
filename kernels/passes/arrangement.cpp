// Pads a tile in shared memory for the fewest bank conflicts, and sizes its block.
#include <algorithm>
#include <bit>

#include "kernels/core/lru_cache.h"
#include "kernels/passes/transform.h"

namespace halfwave::passes {
namespace {

constexpr int kBankBytes = 128;  // What all the banks give in a cycle.
constexpr int kWidestAccess = 16;

int offset_of(const Walk& walk, int index) {
  int offset = 0;
  for (int i = 0; i < walk.digits; index /= walk.extent[i++])
    offset += index % walk.extent[i] * walk.step[i].shared;
  return offset;
}

// The cycles that so many accesses take, judged by the first few warps'. Each lane moves a run of
// points, and `offset` gives the first of them.
template <class Offset>
double access_cycles(const PassShape& pass, int accesses, int run, Offset offset) {
  const int together = kBankBytes / (run * pass.point_bytes());
  const int sampled = lesser(accesses, 128);
  int cycles = 0;
  for (int first = 0; first < sampled; first += together) {
    std::array<int, 32> hits{};
    for (int lane = first; lane < lesser(first + together, sampled); ++lane)
      ++hits[offset(lane) / run % together];
    cycles += std::ranges::max(hits);
  }
  // An instruction has a price too.
  return (cycles + sampled / 32.0) * accesses / sampled;
}

double stage_access_cycles(const PassShape& pass, int axis, int index, bool inverse) {
  const Stage& stage = pass.dimension[axis].stage[index];
  const Walk walk = pass.butterfly_walk(axis, index, inverse);
  const int run = pass.butterfly_run(axis, index, inverse);
  const int lanes = pass.sharing_lanes();
  const int apart = pass.on_tensor_cores() ? run : 1;
  const double one_slot = access_cycles(pass, walk.count * lanes / apart, run, [&](int lane) {
    return offset_of(walk, lane / lanes * apart) + lane % lanes * stage.pitch;
  });
  return 2 * one_slot * divide_up(stage.radix, lanes) * apart / run;
}

double side_access_cycles(const PassShape& pass, bool stored) {
  const Walk all = pass.side_walk(stored);
  const int run = all.widest_run(kWidestAccess / pass.point_bytes());
  const Walk walk = all.in_runs(run);
  // Each comes with an access to main memory.
  return access_cycles(pass, walk.count, run, [&](int lane) { return offset_of(walk, lane); }) +
         walk.count / 8.0;
}

double shared_cycles(const PassShape& pass) {
  double cycles = side_access_cycles(pass, false) + side_access_cycles(pass, true);
  for (int axis = 1; axis <= kColumns; ++axis) {
    for (int i = 0; i < pass.dimension[axis].stages; ++i) {
      if (pass.forward) cycles += stage_access_cycles(pass, axis, i, false);
      if (pass.inverse) cycles += stage_access_cycles(pass, axis, i, true);
    }
  }
  return cycles;
}

// For each digit, the fastest first, the gap after the points that lie between two of its values.
using Gaps = std::array<int, Walk::kMostDigits>;

// Returns the number of digits.
int set_pitches(PassShape& pass, const Gaps& gaps) {
  int pitch = 1;
  int digits = 0;
  for (int axis = kColumns; axis >= 0; --axis) {
    for (int i = pass.dimension[axis].digits() - 1; i >= 0; --i) {
      Stage& stage = pass.dimension[axis].stage[i];
      stage.pitch = pitch + (stage.radix > 1 ? gaps[digits++] : 0);
      pitch = stage.pitch * stage.radix;
    }
  }
  return digits;
}

int resident_blocks(const PassShape& pass, const Device& device) {
  constexpr int kReservedBytes = 1024;
  return device.shared_bytes_per_multiprocessor / (pass.shared_bytes() + kReservedBytes);
}

void pad(PassShape& pass, const Device& device) {
  Gaps gaps{};
  const int digits = set_pitches(pass, gaps);
  const double plain_bytes = pass.shared_bytes();
  const auto cost = [&](const Gaps& trial) {
    set_pitches(pass, trial);
    const double crowding = 1 + 1.0 / std::clamp(resident_blocks(pass, device), 1, 4);
    return pass.shared_bytes() > device.shared_bytes_per_block
               ? 1e30
               : shared_cycles(pass) * crowding * std::sqrt(pass.shared_bytes() / plain_bytes);
  };
  double least = cost(gaps);
  // The gaps interact, so each is chosen twice.
  for (int turn = 0; turn < 2 * (digits - 1); ++turn) {
    Gaps trial = gaps;
    for (int& gap = trial[1 + turn % (digits - 1)] = 0; gap < kBankBytes / pass.point_bytes();
         ++gap) {
      if (const double own = cost(trial); own < least) least = own, gaps = trial;
    }
  }
  set_pitches(pass, gaps);
}

// As many threads as the registers allow beside the other blocks, while each has points enough.
void size_block(PassShape& pass, const Device& device) {
  constexpr int kRegisters = 1 << 16;
  int radix = 1;
  for (const Dimension& each : pass.dimension) {
    for (int i = 0; i < each.stages; ++i) radix = greater(radix, each.stage[i].radix);
  }

  const int registers = (radix > 20     ? 102
                         : pass.filters ? 80
                                        : 64) *
                        (pass.operand == Scalar::kFp64 ? 2 : 1);
  const int points = pass.shared_bytes() / pass.point_bytes();
  const int blocks = std::clamp(resident_blocks(pass, device), 1, 16);
  const int most = lesser(kRegisters / registers / lesser(blocks, 8), points / greater(radix, 8));
  // A block of fewer threads would take too long over its tile.
  const int least = std::clamp(points / 64, 32, lesser(kRegisters / registers, 256));
  pass.threads = static_cast<int>(std::bit_floor<unsigned>(std::clamp(most, least, 1024)));
  pass.blocks = lesser(blocks, kRegisters / registers / pass.threads);
}

}  // namespace

PassShape arranged(const PassShape& pass, const Device& device) {
  static LruCache<std::pair<std::vector<int>, Device>, PassShape> cache(1024);
  return *cache.get({fields(pass), device}, /*pin=*/false, [&] {
    auto own = std::make_shared<PassShape>(pass);
    pad(*own, device);
    size_block(*own, device);
    return own;
  });
}

}  // namespace halfwave::passes

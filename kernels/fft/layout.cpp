#include "kernels/fft/plan.h"

#include <algorithm>
#include <array>

namespace halfwave {
namespace {

constexpr int kBanks = 32;
// CUDA keeps this much of a multiprocessor's shared memory for each block.
constexpr int kReservedBytes = 1024;

// Words added to the pitch of each stage's digit and, last, of a column.
using Padding = std::array<int, kMostFftStages + 1>;

// The digits lie in the order of the source.
void set_pitches(FftPass& pass, const Padding& padding) {
  const bool columns_first = pass.columns_first(0);
  int size = columns_first ? pass.columns : 1;
  for (int i = pass.stages - 1; i >= 0; --i) {
    pass.stage[i].pitch = size == 1 ? 1 : size + padding[i];
    size = pass.stage[i].pitch * pass.stage[i].radix;
  }
  pass.column_pitch = columns_first ? 1 : size + padding.back();
}

int vector_of(const FftPass& pass, int index) {
  const bool last = index == pass.stages - 1;
  // Pairs of columns must be neighbours in main memory. A block has an even number of such.
  if (pass.stages == 1 || pass.columns_first(index))
    return (last ? pass.inner : pass.columns_an_item()) % 2 == 0 ? 2 : 1;
  return pass.walk(index).extent[0] % 2 == 0 ? 2 : 1;
}

// A stage holds its table, its samples and its twiddles.
int registers_of(const FftPass& pass) {
  constexpr int kOthers = 32;
  int most = 0;
  for (int i = 0; i < pass.stages; ++i) {
    const int blocks = pass.stage[i].blocks();
    const int units = i == 0 ? pass.fetched_units() * scalar_bytes(pass.source) / 2 : 1;
    const int twiddles = pass.repeats > 1 ? 2 * blocks : 4;
    // With no more, the kernels that have the largest table spill about 100 bytes.
    const int table = blocks * blocks + (blocks == kLargestFftRadix / 4 ? 16 : 0);
    most = std::max(most, table + FftStage::kOwn * (blocks * units * pass.repeats + twiddles));
  }
  return round_up(most + kOthers, 8);
}

int resident_blocks(const FftPass& pass, const Device& device) {
  const int by_registers = 4 * (512 / registers_of(pass)) / pass.warps;
  const int by_memory =
      device.shared_bytes_per_multiprocessor / (pass.shared_bytes() + kReservedBytes);
  // The least of any GPU with tensor cores.
  return std::min({by_registers, by_memory, 48 / pass.warps, 16});
}

// Of a few units' first reads, or writes: their cycles over the least that they could take.
double conflicts_of(const FftPass& pass, int index, bool runs) {
  const FftStage& stage = pass.stage[index];
  const FftWalk walk = pass.walk(index);
  const int words = walk.step[0].shared == 1 ? stage.vector : 1;
  const int units = std::min(pass.units(index), 5);
  int cycles = 0;
  for (int unit = 0; unit < units; ++unit) {
    // A wide access is served a part of the warp at a time.
    for (int first = 0; first < 8; first += 8 / words) {
      std::array<int, kBanks> uses{};
      for (int row = first; row < first + 8 / words; ++row) {
        const unsigned butterfly = stage.butterfly(unit, row, 0);
        if (butterfly >= walk.count) break;
        const unsigned start = walk.at(butterfly).shared;
        for (int quarter = 0; quarter < 4; ++quarter) {
          const int point = stage.point(runs, quarter, 0);
          if (point < stage.radix) ++uses[(start + point * stage.pitch) % kBanks];
        }
      }
      cycles += std::max(std::ranges::max(uses), 1);
    }
  }
  return static_cast<double>(cycles) / (units * words);
}

void choose_orders(FftPass& pass) {
  for (int i = 0; i < pass.stages; ++i) {
    const bool runs = conflicts_of(pass, i, true) < conflicts_of(pass, i, false);
    pass.stage[i].reads_runs = runs && i > 0;
    pass.stage[i].writes_runs = runs && i < pass.stages - 1;
  }
}

// Shared memory's cycles over the least that it could take.
double bank_conflicts(const FftPass& pass) {
  double sum = 0;
  for (int i = 0; i < pass.stages; ++i) {
    if (i > 0) sum += conflicts_of(pass, i, pass.stage[i].reads_runs);
    if (i < pass.stages - 1) sum += conflicts_of(pass, i, pass.stage[i].writes_runs);
  }
  return sum / (2 * pass.stages - 2);
}

// Larger blocks, and more samples in a thread's registers, were always slower.
bool is_worth_costing(const FftPass& pass, int fewest_columns) {
  if (pass.columns <= fewest_columns) return pass.repeats == 1;
  int blocks = 0;
  for (int i = 0; i < pass.stages; ++i) blocks = std::max(blocks, pass.stage[i].blocks());
  return pass.repeats * blocks <= 20 && pass.columns * pass.points() <= 64 * pass.threads() &&
         pass.fetched_units() * pass.warps >= pass.units(0);
}

}  // namespace

std::optional<FftPass> arrange_fft_pass(FftPass pass, const Device& device) {
  constexpr int kMostPoints = 8192;
  // Neighbouring columns make whole sectors of main memory, and have twiddles of their own.
  const bool lines = pass.columns_an_item() == 1;
  const int fewest_columns = lines ? 1 : 16;
  const int most_columns = std::max(kMostPoints / pass.points(), fewest_columns);
  for (int i = 0; i < pass.stages; ++i) pass.stage[i].vector = vector_of(pass, i);
  std::optional<FftPass> best;
  double least = 0;
  for (pass.columns = lines ? 1 : 8; pass.columns <= most_columns; pass.columns *= 2) {
    set_pitches(pass, {});
    if (pass.shared_bytes() > device.shared_bytes_per_block) break;
    for (pass.repeats = 1; pass.repeats <= (lines ? std::min(pass.columns, 4) : 1);
         pass.repeats *= 2) {
      for (pass.warps = 1; pass.warps <= 8; pass.warps *= 2) {
        if (!is_worth_costing(pass, fewest_columns)) continue;
        pass.blocks_per_multiprocessor = resident_blocks(pass, device);
        if (pass.blocks_per_multiprocessor == 0) continue;
        if (const double cost = fft_pass_cost(pass); !best || cost < least) {
          best = pass;
          least = cost;
        }
      }
    }
  }
  return best;
}

void avoid_bank_conflicts(FftPass& pass, const Device& device) {
  if (pass.stages == 1) return;
  const int step = pass.stage[0].vector;
  Padding padding{};
  choose_orders(pass);
  const auto cost = [](const FftPass& any) {
    return bank_conflicts(any) + 0.5 * any.shared_bytes() / (4 * any.columns * any.points());
  };
  double least = cost(pass);
  // Two pitches at a time, since a change to one moves all that are larger.
  for (int a = 0; a < pass.stages; ++a) {
    for (int b = a + 1; b <= pass.stages; ++b) {
      Padding tried = padding;
      int& second = b == pass.stages ? tried.back() : tried[b];
      for (tried[a] = 0; tried[a] <= kBanks / 2; tried[a] += step) {
        for (second = 0; second <= kBanks / 2; second += step) {
          FftPass other = pass;
          set_pitches(other, tried);
          if (other.shared_bytes() > device.shared_bytes_per_block ||
              resident_blocks(other, device) < pass.blocks_per_multiprocessor)
            continue;
          choose_orders(other);
          if (const double own = cost(other); own < least) {
            least = own;
            padding = tried;
            pass = other;
          }
        }
      }
    }
  }
}

}  // namespace halfwave

#include "kernels/plane/arrangement.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/plane/cost.h"
#include "kernels/plane/memory.h"

namespace halfwave {
namespace {

constexpr int kSharedBytesReserved = 1024;  // By the driver, for each block.
constexpr int kMostBlocks = 16;             // On a multiprocessor.
constexpr int kMostWarps = 32;              // In a block.
constexpr int kNamedBarriers = 15;

class Arranger {
 public:
  Arranger(const PlaneTask& task, const Tiling& tiling)
      : task_(task), fold_seconds_(fold_seconds(tiling)), launch_{plane_kernel(task, tiling), {}} {
    const auto tiles = [&](int from_last) {
      const int axis = task.problem.rank - 1 - from_last;
      return Divisor(axis < 0 ? 1 : tiling.axes[axis].count);
    };
    launch_.arguments.channels = static_cast<int>(task.problem.groups);
    launch_.arguments.tiles_deep = tiles(2);
    launch_.arguments.tiles_down = tiles(1);
    launch_.arguments.tiles_across = tiles(0);
    launch_.arguments.tiles =
        static_cast<int>(std::max<int64_t>(task.problem.batch, 1) * tiling.count());
  }

  std::optional<PlaneLaunch> fastest() {
    const int all_warp_tiles = shape_.fft_columns / 16;
    // A warp on its own reads each table once a plane and meets no barrier, but needs registers.
    for (const int warp_tiles : {all_warp_tiles, 1}) {
      for (int channels = 1; takes_channels(channels); channels *= 2) {
        for (const int workers : {8, 6, 4, 3, 2, 1}) {
          block_ = {.warp_tiles = warp_tiles,
                    .channels = channels,
                    .channel_vector = channel_vector(channels),
                    .workers = workers};
          if (is_possible()) try_occupancies();
        }
      }
      if (all_warp_tiles == 1) break;
    }
    return best_;
  }

 private:
  [[nodiscard]] int channel_vector(int channels) const {
    const int aligned = greater(task_.alignment / task_.problem.dtype.bytes(), 1);
    return static_cast<int>(std::gcd(task_.problem.groups, lesser(channels, aligned)));
  }

  [[nodiscard]] bool takes_channels(int channels) const {
    constexpr int kMostVectors = 8;
    return channels == 1 ||
           (task_.problem.channels_last && channels / 2 < task_.problem.groups &&
            channels <= lesser(kMostWarps, kMostVectors * channel_vector(channels)));
  }

  [[nodiscard]] bool is_possible() const {
    const int barriers = (shape_.group_warps() > 1 ? shape_.warp_groups() : 0) + block_.workers;
    const bool last_resort = block_.warp_tiles == 1 && shape_.warp_groups() == 1;
    return shape_.threads() <= 32 * kMostWarps && barriers <= kNamedBarriers &&
           block_.workers <= launch_.arguments.tiles &&
           (last_resort || needed_registers(shape_) <= allowed_registers(shape_) + 40);
  }

  void try_occupancies() {
    const int warps = shape_.threads() / 32;
    int last_blocks = 0;
    for (const int resident : {8, 12, 16, 24, 32}) {
      block_.in_registers = {};
      block_.tables_in_place = false;
      block_.blocks_per_multiprocessor = std::clamp(resident / warps, 1, kMostBlocks);
      if (block_.blocks_per_multiprocessor == last_blocks) continue;
      if (last_blocks > 0 && needed_registers(shape_) > allowed_registers(shape_)) return;
      hold_tables();
      if (!fits()) {
        if (last_blocks > 0 || !make_room()) return;
      }
      last_blocks = block_.blocks_per_multiprocessor;
      try_slices();
    }
  }

  void hold_tables() {
    constexpr int kMostWithTables = 190;
    const auto hold_if_room = [&](bool& table) {
      table = true;
      table = needed_registers(shape_) <= lesser(allowed_registers(shape_), kMostWithTables);
    };
    TablesInRegisters& in_registers = block_.in_registers;
    if (shape_.group_warps() == 1) {
      for (bool* table :
           {&in_registers.across, &in_registers.down, &in_registers.up, &in_registers.back})
        hold_if_room(*table);
    }
    if (shape_.pass.result) hold_if_room(in_registers.filter);
  }

  [[nodiscard]] bool fits() const {
    const int bytes = PlaneMemory(shape_).bytes;
    return bytes <= task_.device.shared_bytes_per_block &&
           block_.blocks_per_multiprocessor * (bytes + kSharedBytesReserved) <=
               task_.device.shared_bytes_per_multiprocessor;
  }

  bool make_room() {
    while (block_.blocks_per_multiprocessor > 1 && !fits()) --block_.blocks_per_multiprocessor;
    if (!fits()) block_.tables_in_place = true;
    if (!fits()) block_.in_registers.filter = shape_.pass.result;
    return fits();
  }

  // Folding a gradient's padding takes several passes of ATen's over it, in fp32.
  [[nodiscard]] double fold_seconds(const Tiling& tiling) const {
    constexpr double kCallSeconds = 3e-5;
    constexpr double kSampleSeconds = 2e-11;
    const Problem& problem = task_.problem;
    if (!task_.pass.backward || !task_.pass.result || !folds_gradient(problem, tiling)) return 0;
    return kCallSeconds + kSampleSeconds * static_cast<double>(problem.batch * problem.groups) *
                              static_cast<double>(problem.plane_size(Role::kInput));
  }

  // Blocks that slice a channel's tiles each repeat the filter's transform, and each writes a part
  // of the gradients.
  void try_slices() {
    PlaneArguments& arguments = launch_.arguments;
    const int64_t groups = divide_up(task_.problem.groups, block_.channels);
    const int64_t room = int64_t{task_.device.multiprocessors} * block_.blocks_per_multiprocessor;
    const int64_t most =
        std::min(divide_up<int64_t>(arguments.tiles, block_.workers), most_parts());
    arguments.channel_groups = Divisor(static_cast<int>(groups));
    const PlaneCost cost(task_, shape_);
    int64_t last = 0;
    for (const int waves : {0, 1, 2, 3}) {
      const int64_t slices = std::clamp<int64_t>(waves * room / groups, 1, most);
      if (slices == std::exchange(last, slices)) continue;
      arguments.slices = static_cast<int>(slices);
      launch_.seconds = cost.seconds(arguments.tiles, arguments.slices) + fold_seconds_;
      // Near ties go to the first, so that problems of similar sizes get one kernel.
      constexpr double kWorthwhile = 0.99;
      if (!best_ || launch_.seconds < kWorthwhile * best_->seconds) best_ = launch_;
    }
  }

  [[nodiscard]] int64_t most_parts() const {
    if (!shape_.pass.grad_taps && !shape_.pass.grad_bias) return launch_.arguments.tiles;
    constexpr int64_t kMostBytes = 15'000'000;
    const int64_t each = 4 * task_.problem.groups * (task_.problem.plane_size(Role::kTaps) + 1);
    return std::max<int64_t>(kMostBytes / each, 1);
  }

  const PlaneTask& task_;
  std::optional<PlaneLaunch> best_;
  double fold_seconds_;
  PlaneLaunch launch_;
  PlaneShape& shape_ = launch_.kernel.shape;
  Arrangement& block_ = shape_.block;
};

}  // namespace

std::optional<PlaneLaunch> plan_plane(const PlaneTask& task, const Tiling& tiling) {
  return Arranger(task, tiling).fastest();
}

}  // namespace halfwave

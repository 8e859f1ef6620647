// Chooses the tiles, their FFT sizes, and the chunks that fit the workspace.
#include "kernels/passes/plan.h"

#include <limits>
#include <numeric>

#include "kernels/core/planning/sharing.h"

namespace halfwave::passes {
namespace {

constexpr int64_t kMostValues = int64_t{1} << 29;  // So that indices fit 32 bits.
constexpr int64_t kMostPlanes = int64_t{1} << 24;
constexpr int64_t kMostBytes = int64_t{1} << 35;

struct AxisOption {
  AxisTiles tiles;
  AxisPlan sizes;
};

// A folded row's points are whole sectors of 16-bit numbers.
std::optional<AxisPlan> quickest_size(const Job& job, int64_t shortest, bool folded) {
  if (job.engine == Engine::kVendor) return AxisPlan{smooth_fft_size(shortest)};
  constexpr double kOtherCycles = 1;  // What a point costs in the rest of the transform.
  const Scalar operand = scalar_of(job.precision);
  const int64_t unit = folded ? 16 : 1;
  const int64_t first = round_up(std::max<int64_t>(shortest, 2), unit);
  std::optional<AxisPlan> best;
  double least = std::numeric_limits<double>::infinity();
  const auto smooth_from = [&](int64_t size) {
    return smooth_fft_size(2 * size / unit) / 2 * unit;
  };
  for (int64_t size = smooth_from(first); size <= first + first / 3;
       size = smooth_from(size + unit)) {
    auto own = radices_for(folded ? size / 2 : size, operand, scalar_of(job.sums()), job.device);
    if (!own) continue;
    own->fft_size = size;
    double cycles = kOtherCycles * scalar_bytes(operand) / 4;
    for (int i = 0; i < own->stages; ++i) cycles += stage_cycles(own->radices[i], operand);
    if (cycles * real(size) < least) least = cycles * real(size), best = own;
  }
  return best;
}

// Ever more tiles, while they advance by a fair part of the filter's span. With `spans`, only those
// that advance by so many, whatever the size.
std::vector<AxisOption> axis_options(const Job& job, int index, bool backward, int spans) {
  const size_t most = job.problem.rank == 3 ? 5 : 8;
  const Axis& axis = job.problem.axes()[index];
  const bool last = index + 1 == job.problem.rank;
  std::vector<AxisOption> options;
  const auto add = [&](const AxisTiles& tiles) {
    if (const auto sizes = quickest_size(job, tiles.tile.shortest_fft_size(), last))
      options.push_back({tiles, *sizes});
  };
  // The phases of the last axis would share their sectors.
  const bool interleaved = axis.dilation > 1 && axis.taps > 1 && (!last || axis.span() > axis.size);
  const int64_t phases = interleaved ? axis.dilation / std::gcd(axis.dilation, axis.stride) : 1;
  const int alignment = last && !interleaved ? 8 : 1;
  const auto add_cut = [&](int64_t advance) {
    add(cut_axis(axis, {static_cast<int>(advance), backward, interleaved, alignment}));
  };
  const int64_t reach = axis.span() / (phases * axis.stride);
  const int64_t unit = round_up(std::max<int64_t>(reach - 1, 32), 16);
  // A whole axis knows nothing of padding that repeats samples.
  const bool may_be_whole = !axis.repeats_samples();
  if (spans > 0) {
    if (may_be_whole && axis.outputs() <= unit) {
      add(whole_axis(axis));
    } else {
      add_cut(spans * unit);
    }
    return options;
  }
  if (may_be_whole) add(whole_axis(axis));
  const int64_t covered = axis.repeats_samples() ? axis.padded() : axis.size;
  const int64_t outputs =
      divide_up(std::max(axis.outputs(), backward ? divide_up(covered, axis.stride) : 0), phases);
  for (int64_t count = options.empty() || interleaved ? 1 : 2; options.size() < most; count *= 2) {
    const int64_t advance = round_up(divide_up(outputs, count), alignment);
    if (count > 1 && advance <= reach / 4 + 8) break;
    add_cut(advance);
  }
  return options;
}

// Fewer groups at a time cost only launches. After that, the larger part is halved.
Chunks chunks_for(const Route& route, const Route* follower = nullptr) {
  const int64_t limit = std::min(route.job.request.workspace_limit, kMostBytes);
  Chunks chunk = route.whole();
  int64_t& channels = route.made == Role::kInput ? chunk.inputs : chunk.outputs;
  const auto bytes = [&] {
    const Workspace own(route, chunk);
    return own.bytes + own.library_bytes +
           (follower != nullptr ? Workspace(*follower, chunk).bytes : 0);
  };
  while ((chunk.workspace = bytes()) > limit) {
    if (chunk.groups > 1) {
      chunk.groups = divide_up(chunk.groups, 2);
    } else if (chunk.items > 1 && (chunk.items >= channels || follower != nullptr)) {
      chunk.items = divide_up(chunk.items, 2);
    } else if (channels > 1 && follower == nullptr) {
      channels = divide_up(channels, 2);
    } else {
      break;
    }
  }
  return chunk;
}

// With the copy into its periods, or out of them.
double library_seconds(const Route& route, double planes) {
  const Device& device = route.job.device;
  int passes = 1;
  for (const AxisPlan& axis : route.tiling.fft_sizes)
    passes += axis.fft_size == 1 ? 0 : axis.fft_size > 1024 ? 2 : 1;
  return passes * (device.call_seconds() / 2 + planes * 1.75 * route.job.sums().bytes() *
                                                   real(route.positions()) / device.bandwidth());
}

double seconds_of(const Route& route, const Chunks& chunk) {
  const Device& device = route.job.device;
  const Chunks whole = route.whole();
  const auto turns = [&](int64_t Chunks::* part) {
    return real(divide_up(whole.*part, chunk.*part));
  };
  const double all_turns =
      turns(&Chunks::groups) * turns(&Chunks::outputs) * turns(&Chunks::inputs);
  const auto count = [&](Role role, const Chunks& of) {
    const auto [outers, groups, inners] = route.planes(role, of);
    return real(outers) * groups * inners;
  };
  double seconds = 3 * device.call_seconds();
  // Each tensor is copied to or from rows.
  if (route.job.problem.channels_last)
    seconds += 2.5 * route.job.problem.signal_bytes() / device.bandwidth();
  for (const Role role : kResults) {
    const double launches = all_turns * (role == Role::kTaps ? 1 : turns(&Chunks::items));
    for (const PassShape& pass : route.passes[role])
      seconds += launches * pass_seconds(pass, count(role, chunk), device);
    if (route.uses_library()) seconds += launches * library_seconds(route, count(role, chunk));
    if (role == route.made) continue;
    const Problem tile = tile_problem(route.job.problem, route.tiling);
    seconds +=
        count(role, whole) * real(tile.plane_size(role)) * tile.dtype.bytes() / device.bandwidth();
  }
  const double points = real(route.transforms.taps.points());
  if (route.fuses()) return seconds + count(Role::kTaps, whole) * points * 8 / device.bandwidth();
  const double products_a_second =
      (route.job.sums() == kFp64 ? 1.9e11 : 5e11) * device.scalar_speed();
  double bytes = 0;
  for (const Role role : kResults)
    bytes += count(role, whole) * points * 2 * scalar_bytes(route.transforms[role].operand);
  // A thread goes through a sum's terms one by one.
  const double term_seconds = route.job.sums() == kFp64 ? 1.8e-6 : 6e-7;
  const double terms =
      real(PerResult<int64_t>{whole.inputs, whole.outputs, whole.items}[route.made]);
  return seconds +
         std::max(bytes / device.bandwidth() +
                      real(whole.items) * count(Role::kTaps, whole) * points / products_a_second,
                  terms * term_seconds);
}

bool is_within_limits(const Problem& problem, const Tiling& tiling) {
  const double planes = real(problem.batch) * real(tiling.count()) * real(problem.groups) *
                        real(std::max(problem.group_inputs, problem.group_outputs));
  double points = 1;
  for (const AxisPlan& axis : tiling.fft_sizes) points *= real(axis.fft_size);
  return planes <= kMostPlanes && points <= kMostValues;
}

std::vector<Tiling> candidate_tilings(const Job& job, bool backward, int spans = 0) {
  std::vector<Tiling> tilings(1);
  for (int i = 0; i < job.problem.rank; ++i) {
    std::vector<Tiling> longer;
    for (const auto& [tiles, sizes] : axis_options(job, i, backward, spans)) {
      for (Tiling tiling : tilings) {
        tiling.axes[i] = tiles;
        tiling.fft_sizes[i] = sizes;
        longer.push_back(tiling);
      }
    }
    tilings = std::move(longer);
  }
  return tilings;
}

struct Best {
  std::optional<Tiling> tiling;
  std::pair<int64_t, double> price;  // Bytes over the limit, and seconds.
};

// The quickest tiling that fits the workspace, or else the smallest.
Best best_of(const Job& job, bool backward, const std::vector<Tiling>& tilings, Best best = {}) {
  for (const Tiling& tiling : tilings) {
    if (!is_within_limits(job.problem, tiling)) continue;
    std::pair<int64_t, double> own;
    for (const Role made : kResults) {
      if ((made != Role::kOutput) != backward) continue;
      const Route route(job, tiling, made);
      const Chunks chunk = chunks_for(route);
      own = {std::max(own.first, chunk.workspace - job.request.workspace_limit),
             own.second + seconds_of(route, chunk)};
    }
    if (!best.tiling || own < best.price) best = {tiling, own};
    // The vendor engine cuts only what it must.
    if (job.engine == Engine::kVendor && own.first == 0 && tiling.count() == 1)
      return {tiling, own};
  }
  return best;
}

// Here no two sizes are of a class, so a plane's own tiles would serve it alone. They are not worth
// that where the fused engine can take over.
double lead_of_own_tiles(const Job& job) {
  constexpr int64_t kLargeFilter = 4096;
  const Problem& problem = job.problem;
  if (job.engine == Engine::kVendor || job.request.engine || has_lasting_sizes(job)) return 1;
  const bool has_rival = problem.rank == 2 && problem.depthwise() && problem.dtype != kFp64 &&
                         problem.plane_size(Role::kTaps) <= kLargeFilter;
  return has_rival ? std::numeric_limits<double>::infinity() : lead_over_shared(job);
}

std::optional<Tiling> best_tiling(const Job& job, bool backward) {
  Best best = best_of(job, backward, candidate_tilings(job, backward));
  const double lead = lead_of_own_tiles(job);
  if (lead == 1) return best.tiling;
  best.price.second *= lead;
  for (const int spans : {1, 3, 7})
    best = best_of(job, backward, candidate_tilings(job, backward, spans), best);
  return best.tiling;
}

std::string_view unsupported_reason(const Job& job) {
  const Problem& problem = job.problem;
  if (!job.device.has_tensor_cores())
    return "it needs a GPU of sm_80 or later and a build with CUDA";
  if (problem.rank == 1 && job.engine != Engine::kVendor)
    return "it serves only planes and volumes";
  if (problem.dtype == kFp64 && job.precision != kFp64)
    return "it transforms fp64 tensors only in fp64";
  if (job.precision != job.sums() && !is_16_bit(job.precision))
    return "it has only fp64, fp32, fp16 and bf16 operands";
  double points = 1;
  for (const Axis& axis : problem.axes()) {
    points *= real(axis.padded());
    if (std::max(axis.stride, axis.dilation) > 1 << 14)
      return "it serves strides and dilations of up to 2^14";
  }
  if (points > 4 * kMostValues - 1 ||
      real(problem.groups) * real(problem.group_inputs * problem.group_outputs) > kMostPlanes)
    return "it serves under 2^31 values in a padded channel, and up to 2^24 filters";
  return {};
}

}  // namespace

Supported<Plan> plan(const Job& job) {
  if (const auto why = unsupported_reason(job); !why.empty()) return why;
  if (job.problem.empty()) return Plan{};
  const std::optional<Tiling> forward = best_tiling(job, false);
  const std::optional<Tiling> backward = best_tiling(job, true);
  if (!forward || !backward) return "a line of this filter's tile does not fit the card";
  Plan plan{{{*backward, *backward, *forward}}, {}};
  for (const Role made : kResults)
    plan.chunks[made] = chunks_for(Route(job, plan.tilings.making(made), made));
  const Route follower(job, *backward, Role::kInput, /*follows=*/true);
  const Chunks joint = chunks_for(Route(job, *backward, Role::kTaps), &follower);
  if (joint.workspace <= job.request.workspace_limit) plan.joint = joint;
  if (workspace(job, plan) > kMostBytes) return "one tile's spectra would take over 2^35 bytes";
  return plan;
}

PerResult<double> cost(const Job& job, const Plan& plan) {
  PerResult<double> seconds;
  if (job.problem.empty()) return seconds;
  // In 16 bits the small launches around the passes weigh more.
  const double factor = is_16_bit(job.precision) ? 1.14 : 1;
  for (const Role made : kResults)
    seconds[made] =
        factor * seconds_of(Route(job, plan.tilings.making(made), made), plan.chunks[made]);
  return seconds;
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  describe_tiling(text, job, plan.tilings, made);
  describe_chunks(text, plan.chunks[made]);
}

}  // namespace halfwave::passes

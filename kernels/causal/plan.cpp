// Chooses the head and the levels.
#include "kernels/causal/plan.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace halfwave::causal {
namespace {

constexpr int64_t kLongestLine = int64_t{1} << 30;
constexpr int kShortFilter = 512;  // Transforms never pay for so few taps.

// One sum of lines, as the engine runs a problem: with no stride, and a dilation's phases as items.
struct Work {
  explicit Work(const Job& job) {
    const Problem& problem = job.problem;
    const Axis& axis = problem.axes()[0];
    const int64_t phases = axis.taps > 1 ? axis.dilation : 1;
    items = real(problem.batch) * real(phases);
    channels = real(problem.groups * problem.group_inputs * problem.group_outputs);
    results = divide_up(axis.padded() - axis.span() + 1, phases);
    first = (axis.span() - 1 - (axis.repeats_samples() ? 0 : axis.before)) / phases;
    reach = std::min(axis.taps, first + results);
  }

  // The average result's, among the lags from `least` up to `end`.
  [[nodiscard]] double terms(int64_t least, int64_t end) const {
    const double ramp = real(std::max<int64_t>(end - std::max(first, least), 0));
    return std::max(real(end - least) - ramp * ramp / 2 / real(results), 0.0);
  }

  double items;
  double channels;
  int64_t results;
  int64_t first;
  int64_t reach;
};

// The transforms are wider than the tensors: docs/internals/causal.md says why.
Plan without_levels(const Job& job, SumKind kind) {
  const Format dtype = job.problem.dtype;
  const std::optional<Format> named = job.request.precision;
  Plan plan{.on_gpu = job.device.architecture > 0 && !job.request.kernels_failed,
            .spectra = named.value_or(is_16_bit(dtype) && job.problem.depthwise() ? kFp32 : kFp64),
            .may_mask = job.request.may_mask};
  plan.transform = plan.spectra.fits_in(kFp32) && dtype != kFp64 ? Scalar::kFp32 : Scalar::kFp64;
  if (plan.on_gpu)
    plan.terms_at_once =
        (HeadShape{kind}.orders() > 1 ? 1 : HeadShape::kLongestAtOnce) * HeadShape::kRow;
  if (!named) plan.margin = static_cast<float>(2 / job.tolerance());
  return plan;
}

Interval log_sizes(const Plan& plan) {
  if (!plan.on_gpu) return {7, 21};
  return {8, plan.transform == Scalar::kFp64 ? 13 : 14};
}

// The constants are fitted to an H200, and to a core with AVX-512.
class Search {
 public:
  Search(const Job& job, SumKind kind) : job_(job), kind_(kind), work_(job) {}

  [[nodiscard]] Plan fastest() {
    const Request& request = job_.request;
    Plan plan = without_levels(job_, kind_);
    const Interval sizes = log_sizes(plan);
    const bool may_be_direct = !request.engine && !request.fft_only && !request.precision;
    if (job_.sums_directly() || may_be_direct || work_.reach <= 1 << sizes.first) consider(plan);
    if (!job_.sums_directly() && !(may_be_direct && work_.reach <= kShortFilter))
      add_level(plan, sizes.first);
    return best_;
  }

 private:
  void add_level(Plan plan, int least) {
    constexpr int kLeastLogRatio = 3;
    ++plan.levels;
    for (int log_size = least; log_size < log_sizes(plan).end && 1 << log_size < work_.reach;
         ++log_size) {
      plan.log_sizes[plan.levels - 1] = log_size;
      consider(plan);
      if (plan.levels < Sum::kMostLevels) add_level(plan, log_size + kLeastLogRatio);
      // A named precision is to do as much of the work as it can.
      if (plan.levels == 1 && job_.request.precision) return;
    }
  }

  void consider(Plan plan) {
    const auto reach = static_cast<int>(work_.reach);
    if (plan.head(reach) > kLongestHead && !job_.sums_directly()) return;
    plan.seconds = head_seconds(plan, plan.head(reach));
    plan.repairs = plan.margin > 0 && plan.levels > 0 && reach <= kLongestRepaired;
    for (int i = 0; i < plan.levels; ++i) {
      const int size = 1 << plan.log_sizes[i];
      const bool can_grow = plan.log_sizes[i] + 1 < log_sizes(plan).end;
      if (can_grow && plan.end(i, reach) / size > kMostPartitions) return;
      plan.seconds += level_seconds(plan, size, plan.end(i, reach));
    }
    // With so little to spare, each line has results too near their noise. Their blocks are redone.
    const bool is_tight =
        kind_.source == Scalar::kFp64 || (plan.on_gpu && plan.transform == Scalar::kFp32);
    const bool redoes_samples = kind_.source == Scalar::kFp64;
    if (plan.repairs && is_tight)
      plan.seconds += (redoes_samples ? 0.14 : 1) * head_seconds(plan, reach);
    if (plan.seconds < best_.seconds) best_ = plan;
  }

  [[nodiscard]] double vector_lanes(Scalar scalar) const {
    return std::max(job_.device.vector_lanes, 4) * (scalar == Scalar::kFp64 ? 0.5 : 1);
  }
  [[nodiscard]] double threads() const {
    return std::clamp<double>(work_.items * work_.channels, 1, job_.request.threads);
  }

  [[nodiscard]] double head_seconds(const Plan& plan, int taps) const {
    const double samples = work_.items * work_.channels * real(work_.results);
    const double terms = work_.terms(0, taps);
    const double call = job_.device.call_seconds();
    if (!plan.on_gpu)
      return call +
             samples * (1e-9 + 2.5e-10 * (terms + 64) / vector_lanes(kind_.source)) / threads();
    const double memory = (2.5 * scalar_bytes(kind_.source) + 3 * plan.levels) / bytes_a_second();
    // Parts are added up apart, and the longest heads leave a multiprocessor few blocks.
    const int products = HeadShape{kind_}.products();
    const double rate = (products > 1 || taps > 4096 ? 2.5e14 : 3.45e14) * job_.device.mma_speed();
    const bool fits = fits_tensor_cores(kind_, taps, job_.device);
    return call + samples * (memory + (fits ? (terms + 64) * products / rate
                                            : terms / (6e11 * job_.device.scalar_speed())));
  }

  [[nodiscard]] double level_seconds(const Plan& plan, int64_t size, int64_t end) const {
    const double lanes = plan.on_gpu ? 1 : vector_lanes(plan.transform);
    const auto points = [&](int64_t count) {
      return work_.channels * std::ceil(real(divide_up(count, size)) / lanes) * lanes * real(size);
    };
    const double samples = work_.items * points(work_.results);
    const double transformed =
        samples + work_.items * points(work_.first + work_.results) + points(end);
    const double terms = work_.terms(size, end) / real(size) + 1;
    const double call = job_.device.call_seconds();
    if (!plan.on_gpu) {
      const double transform = 1e-9 + 7e-10 * std::log2(real(size)) / lanes;
      return call +
             (transformed * transform + samples * 1.3e-9 * (terms + lanes / 2) / lanes) / threads();
    }
    const double point = 2 * scalar_bytes(plan.transform);
    // The larger a chunk, the fewer of them hide each other's waits.
    const double crowding = 1 + point * std::max(real(size) - 1024, 0.0) / 1e5;
    // A filter's chunks have twice the samples, and more to look for.
    return 2.5 * call +
           crowding * (transformed + 0.7 * points(end)) * (point + 3) / bytes_a_second() +
           samples * point *
               std::hypot(1.8 / bytes_a_second(), terms / (4.3e13 * job_.device.scalar_speed()));
  }

  [[nodiscard]] double bytes_a_second() const { return 3.8e12 * job_.device.memory_speed(); }

  const Job& job_;
  SumKind kind_;
  Work work_;
  Plan best_{.seconds = std::numeric_limits<double>::infinity()};
};

Level empty_level(const Plan& plan, const Sum& sum, int log_size) {
  // The largest errors that were found are about half of this.
  constexpr double kNoise = 4;
  const Format transform = plan.transform == Scalar::kFp64 ? kFp64 : kFp32;
  Level level;
  level.transform = plan.transform;
  level.sums = sum.kind.source == Scalar::kFp64 ? Scalar::kFp64 : Scalar::kFp32;
  level.channels = sum.channels;
  level.end = sum.reach();
  level.sequences = sum.sequences;
  level.source = {sum.source, sum.kind.source, sum.kind.direction(), sum.items};
  level.past.log_size = log_size;
  level.noise = plan.margin > 0 ? kNoise * transform.unit_roundoff() : 0;
  if (plan.spectra != transform) {
    level.narrowing = {plan.spectra.rounding<double>(),
                       std::ldexp(1.0, std::min(plan.spectra.max_exponent() - 1, 100))};
  }
  return level;
}

}  // namespace

// Models spell it in three ways: they ask for the padding, pad before, or crop after.
bool is_promised(const Problem& problem, const Request& request) {
  if (request.precision || !request.multiplies_padding || problem.empty()) return false;
  const auto looks_back = [](const Axis& axis) {
    return axis.before == axis.span() - 1 && axis.after == 0 && axis.mode != PaddingMode::kCircular;
  };
  if (std::ranges::all_of(problem.axes(), looks_back)) return true;
  // As in torch, a depthwise layer may make several channels of each.
  const Axis& axis = problem.axes()[0];
  const bool pads_with_the_past = !axis.repeats_samples() || axis.mode == PaddingMode::kReplicate;
  return problem.rank == 1 && problem.group_inputs == 1 && axis.before == axis.after &&
         (axis.before == 0 || (axis.before == axis.span() - 1 && pads_with_the_past));
}

Supported<Plan> plan(const Job& job, SumKind kind) {
  if (job.problem.rank > 1) return "it serves only lines";
  if (job.problem.axes()[0].padded() > kLongestLine)
    return "a line may have 2^30 samples with its padding";
  return Search(job, kind).fastest();
}

Supported<Plan> plan(const Job& job) {
  const Problem& problem = job.problem;
  const Scalar element =
      problem.depthwise() || problem.dtype == kFp64 ? scalar_of(problem.dtype) : Scalar::kFp32;
  return plan(job, {element, element, element});
}

Plan plan_stream(const Job& job, SumKind kind) {
  constexpr int kLogRatio = 4;
  Plan plan = without_levels(job, kind);
  if (job.problem.axes()[0].taps <= kShortFilter) return plan;
  const Interval sizes = log_sizes(plan);
  for (int log_size = sizes.first;
       log_size < sizes.end && 2 << log_size < job.problem.axes()[0].taps; log_size += kLogRatio)
    plan.log_sizes[plan.levels++] = log_size;
  plan.repairs = plan.levels > 0 && job.problem.axes()[0].taps <= kLongestRepaired;
  return plan;
}

PerResult<double> cost(const Job& job, const Plan& plan) {
  const Problem& problem = job.problem;
  const Axis& axis = problem.axes()[0];
  // Any other is copied on its way in and out.
  const bool plain = problem.depthwise() && axis.stride == 1 && axis.dilation == 1;
  const auto seconds = [&](int64_t sums) {
    const double copies =
        4 * job.device.call_seconds() + 2 * problem.signal_bytes() / job.device.bandwidth();
    return plan.seconds + (plain ? 0 : real(sums) * copies);
  };
  return {seconds(problem.group_inputs), seconds(problem.group_outputs), 0};
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role /*made*/) {
  const auto reach = static_cast<int>(Work(job).reach);
  text << "\n  causal to the bit: " << plan.head(reach) << " taps are summed directly";
  for (int i = 0; i < plan.levels; ++i) {
    text << "\n  taps up to " << plan.end(i, reach) << ": transforms of chunks of "
         << (1 << plan.log_sizes[i]) << " samples";
  }
}

// Lines go a few at a time, so this is at most the limit, or what one takes.
int64_t workspace(const Job& job, const Plan& plan) {
  const Work work(job);
  const double point = plan.levels == 0 ? 0 : 2 * scalar_bytes(plan.transform);
  const double line = point * (2.5 * real(work.first + work.results) + real(work.reach));
  return static_cast<int64_t>(std::max(
      line, std::min(line * work.items * work.channels, real(job.request.workspace_limit))));
}

AxisPlans fft_sizes(const Plan& plan, Role /*made*/) {
  return {AxisPlan{plan.levels == 0 ? 1 : int64_t{2} << plan.log_sizes[plan.levels - 1]}};
}

Level level_of(const Plan& plan, int index, const Sum& sum) {
  Level level = empty_level(plan, sum, plan.log_sizes[index]);
  const int size = level.size();
  level.end = plan.end(index, sum.taps);
  level.repairs = sum.margin > 0;
  level.may_mask = plan.may_mask;
  const int last = (sum.first + sum.results - 1) / size;
  Past& past = level.past;
  past.first_slot = greater(sum.first / size, 1);
  past.slots = last + 1 - past.first_slot;
  const int partitions = lesser(divide_up(level.end - 1, size), last);
  level.filter = {{sum.filters, {}},
                  sum.kind.taps,
                  sum.kind.tap_direction(),
                  sum.filters.item_stride == 0 ? 1 : sum.items,
                  1,
                  partitions};
  Factor& source = level.source;
  source.first_slot = greater(past.first_slot - partitions, 0);
  source.slots = lesser(last, divide_up(sum.sequences.length, size)) - source.first_slot;
  return level;
}

Gradient gradient_of(const Plan& plan, const Sum& sum) {
  // Each sequence adds a piece, so the pieces are a fraction of the average sequence.
  const auto wanted = static_cast<unsigned>(
      lesser(sum.sequences.length / sum.sequences.count / 4, sum.reach() / 8));
  const Interval sizes = log_sizes(plan);
  Level level =
      empty_level(plan, sum, std::clamp<int>(std::bit_width(wanted), sizes.first, sizes.end - 1));
  level.gradient = true;
  level.source.slots = sum.sequences.pieces(level.past.log_size);
  level.filter = level.source;
  level.source.lines = sum.result;
  level.past.slots = divide_up(level.end, level.size());
  return {level, nullptr, plan.margin};
}

}  // namespace halfwave::causal

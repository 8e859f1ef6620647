#include "kernels/line/plan.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "kernels/line/launch.h"

namespace halfwave {
namespace {

constexpr int64_t kLongestAxis = int64_t{1} << 29;  // Positions are 32-bit.
constexpr int kMostPoints = 1 << 24;
constexpr int64_t kMostLines = int64_t{1} << 30;

constexpr auto kOnChip =
    std::to_array<LineRadices>({{.group_warps = 1, .down = 16, .across = 16},
                                {.group_warps = 1, .down = 16, .across = 32},
                                {.group_warps = 1, .down = 32, .across = 32},
                                {.group_warps = 8, .down = 16, .across = 16},
                                {.group_warps = 16, .down = 16, .across = 16},
                                {.group_warps = 16, .down = 16, .across = 32}});
constexpr std::array kPassRadices{16, 32, 48, 64, 96, 128};

// Picoseconds for one transform, for each point.
double transform_cost(const LineRadices& radices, Scalar operand) {
  // A row's sums grow with its radices.
  constexpr double kInWarp = 1.0;
  constexpr double kRowPoint = 0.0004;
  constexpr double kGroupWarp = 0.045;
  constexpr double kMeasuring = 0.6;
  constexpr double kPass = 1.8;
  constexpr double kPassRadix = 0.003;
  constexpr double kSecondPass = 2.0;  // It reads and writes both halves.
  double cost =
      kInWarp + kRowPoint * radices.down * radices.across + kGroupWarp * radices.group_warps;
  if (radices.rows() > 1) cost += kMeasuring;
  if (radices.passes[1] > 1) cost += kSecondPass;
  for (const int radix : radices.passes) cost += radix > 1 ? kPass + kPassRadix * radix : 0;
  return operand == Scalar::kSplit ? 2.5 * cost : cost;
}

// The size classes that the device has room for, with all their ways of staging.
std::vector<LineRadices> size_classes(Scalar operand, const Device& device, LineEngine engine) {
  std::vector<LineRadices> classes;
  for (LineRadices radices : kOnChip) {
    if (!rows_fit(radices, operand, device)) continue;
    if (engine != LineEngine::kStaged) classes.push_back(radices);
    if (engine == LineEngine::kFused) continue;
    for (const int first : kPassRadices) {
      for (const int second : {1, 16, 32}) {
        radices.passes = {first, second};
        if (radices.points() <= kMostPoints && pass_fits({radices, operand}, device))
          classes.push_back(radices);
      }
    }
  }
  return classes;
}

std::optional<line::Plan> cheapest(const Problem& problem, Format precision, const Device& device,
                                   LineEngine engine) {
  std::optional<line::Plan> best;
  // One item's output must not depend on how many others there are, so neither do the radices.
  Problem typical = problem;
  typical.batch = 4;
  for (const LineRadices& radices : size_classes(operand_of(precision), device, engine)) {
    const std::optional<line::Plan> plan = place_line(problem.axes()[0], radices, precision);
    if (plan && (!best || line_seconds(typical, *plan) < line_seconds(typical, *best))) best = plan;
  }
  return best;
}

}  // namespace

bool folds_line(const Axis& axis) {
  const bool cyclic =
      axis.mode == PaddingMode::kCircular && axis.before + axis.after + 1 == axis.span();
  return axis.repeats_samples() && !cyclic;
}

Axis plain_line(const Axis& axis) {
  if (folds_line(axis)) return {.size = axis.padded(), .taps = axis.span()};
  return {axis.size, axis.span(), 1, 1, axis.before, axis.after, axis.mode};
}

int64_t line_spacing(const Axis& axis, Role role) {
  // Beside a lone sample, a stride or a dilation may be of any size.
  if (role == Role::kInput || (role == Role::kTaps && axis.taps == 1)) return 1;
  return role == Role::kTaps ? axis.dilation : std::min(axis.stride, axis.padded());
}

std::vector<int> LineRadices::stages() const {
  std::vector<int> radices{passes[0], passes[1], group_warps, down, across};
  std::erase(radices, 1);
  return radices;
}

NoiseModel line::noise_model(const Job& job, const Plan& plan, Role made) {
  const Axis& axis = job.problem.axes()[0];
  const bool backward = made != Role::kOutput;
  const auto padding = static_cast<int>(backward && folds_line(axis) ? axis.before : 0);
  const TileAxis tiles{{.first = -padding, .step = plan.step},
                       plan.tiles(axis, backward),
                       static_cast<int>(line_spacing(axis, made))};
  return {{TileAxis(), TileAxis(), tiles}, margins_of(job, made, plan.fft_size(), plan.staged())};
}

int line::Plan::peak_exponent() const {
  return 14 - divide_up(static_cast<int>(std::bit_width<unsigned>(fft_size() - 1)), 2);
}

bool line::Plan::splits_table(int stage) const {
  return stage < 2 && radices.passes[1] > 1 && operand == Scalar::kFp16;
}

int line::Plan::tiles(const Axis& given, bool backward) const {
  const Axis axis = plain_line(given);
  return step == 0 ? 1 : static_cast<int>(divide_up(backward ? axis.size : axis.outputs(), step));
}

LineWindow line::Plan::window(const Axis& axis, Role role, bool backward) const {
  const auto length = static_cast<int>(plain_line(axis).length(role));
  if (role == Role::kTaps) return {-delay, delay, length + delay};
  if (step == 0) {
    return role == Role::kInput ? LineWindow{0, 0, length}
                                : LineWindow{-shift, shift, shift + length};
  }
  if (backward)
    return role == Role::kInput ? LineWindow{0, 0, step} : LineWindow{-shift, 0, fft_size()};
  const int overlap = fft_size() - step;
  return role == Role::kInput ? LineWindow{shift - overlap, 0, fft_size()}
                              : LineWindow{-overlap, overlap, fft_size()};
}

std::optional<line::Plan> place_line(const Axis& given, const LineRadices& radices,
                                     Format precision) {
  const Axis axis = plain_line(given);
  const int64_t reach = axis.taps - 1 - axis.before;
  const int64_t shift = round_up(std::max<int64_t>(reach, 0), kLineVector);
  const int64_t taps = axis.taps + shift - reach;
  line::Plan plan{radices, operand_of(precision), static_cast<int>(shift - reach),
                  static_cast<int>(shift)};
  // What wraps around may land only before the first output.
  const int64_t shortest = std::max({shift + axis.outputs(), axis.size + axis.before, taps});
  if (plan.fft_size() >= shortest && !axis.repeats_samples()) return plan;
  const int64_t step = plan.fft_size() - round_up(taps - 1, kLineVector);
  if (step < plan.fft_size() / 8) return {};
  plan.step = static_cast<int>(step);
  return plan;
}

double line_seconds(const Problem& problem, const line::Plan& plan) {
  const double items = static_cast<double>(problem.batch) * plan.tiles(problem.axes()[0], false);
  return 1e-12 * static_cast<double>(problem.groups) * (2 * items + 1) * plan.radices.points() *
         transform_cost(plan.radices, plan.operand);
}

std::string_view line_unsupported_reason(const Problem& problem, Format precision,
                                         const Device& device, LineEngine engine) {
  if (precision != kFp32 && precision != kFp16 && precision != kBf16)
    return "it has only fp32, fp16 and bf16 operands";
  if (!device.has_tensor_cores()) return "it needs a GPU of sm_80 or later and a build with CUDA";
  if (problem.rank != 1) return "it serves only 1-D convolution";
  if (!problem.depthwise()) return "it serves only depthwise layers, with one filter a channel";
  if (problem.dtype == kFp64) return "it does not read fp64 tensors";
  const Axis& axis = problem.axes()[0];
  if (axis.padded() > kLongestAxis) return "it serves padded lines of up to 2^29 samples";
  const std::optional<line::Plan> plan = cheapest(problem, precision, device, engine);
  if (!plan) {
    return engine == LineEngine::kFused ? "this filter is too long for the chip"
                                        : "this filter is too long for its largest transform";
  }
  const int tiles = std::max(plan->tiles(axis, false), plan->tiles(axis, true));
  if (problem.groups > kLongestSampleStride || problem.batch > kMostLines / tiles)
    return "it takes up to 2^28 channels and 2^30 tiles in each";
  return {};
}

line::Plan plan_line(const Problem& problem, Format precision, const Device& device,
                     LineEngine engine) {
  line::Plan plan = cheapest(problem, precision, device, engine).value();
  plan.lone = plan.staged() && plan.step == 0 && problem.batch == 1;
  return plan;
}

namespace line {
namespace {

Chunks chunks_of(const Job& job, const Plan& plan) {
  if (job.problem.empty()) return {};
  if (job.engine == Engine::kSimulated) {
    // It takes all the tiles of a line at once.
    const Axis& axis = job.problem.axes()[0];
    return plan_chunks(
        job, int64_t{plan.fft_size()} * greater(plan.tiles(axis, false), plan.tiles(axis, true)));
  }
  const int64_t limit = job.request.workspace_limit;
  Problem chunk = job.problem;
  chunk.batch = LineSchedule::most_items(job.problem, plan, limit);
  const LineSchedule forward(chunk, plan, {}, job.device, limit);
  const LineSchedule backward(chunk, plan, {true, true, true}, job.device, limit);
  return {.items = chunk.batch,
          .groups = forward.chunk_channels(),
          .workspace = std::max(forward.workspace_bytes(), backward.workspace_bytes())};
}

}  // namespace

Supported<Plan> plan(const Job& job) {
  const auto& [problem, request, device, engine, precision] = job;
  const bool staged = engine == Engine::kStaged;
  // Left to itself, the planner takes no notice of the batch, so an item's bits do not either.
  const LineEngine named = !request.engine || !job.runs_kernels() ? LineEngine::kEither
                           : staged                               ? LineEngine::kStaged
                                                                  : LineEngine::kFused;
  const std::string_view why = line_unsupported_reason(problem, precision, device, named);
  if (!why.empty()) return why;
  Plan found = plan_line(problem, precision, device, named);
  if (job.runs_kernels() && found.staged() != staged)
    return "the other engine for lines is quicker";
  found.chunks = chunks_of(job, found);
  return found;
}

PerResult<double> cost(const Job& job, const Plan& plan) {
  const double seconds =
      (plan.staged() ? 3 : 1) * job.device.call_seconds() +
      line_seconds(job.problem, plan) / std::min(job.device.memory_speed(), job.device.mma_speed());
  return {seconds, seconds, seconds};
}

void describe(std::ostream& text, const Job& job, const Plan& plan, Role made) {
  describe_transform(text, job, fft_sizes(plan, made));
  if (plan.step > 0) {
    text << "\n  tiles: " << plan.tiles(job.problem.axes()[0], made != Role::kOutput)
         << " in a channel, each of " << plan.step << " outputs";
  }
  if (job.engine != Engine::kFused) return describe_chunks(text, plan.chunks);
  text << "\n  kernel: " << plan.radices.group_warps << " warps a line";
}

AxisPlans fft_sizes(const Plan& plan, Role /*made*/) {
  AxisPlan axis{plan.fft_size()};
  for (const int radix : plan.radices.stages()) axis.radices[axis.stages++] = radix;
  return {axis};
}

}  // namespace line
}  // namespace halfwave

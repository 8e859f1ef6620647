#include "kernels/passes/real_fft.h"

#include <bit>
#include <cmath>

#include "kernels/core/planning/chunks.h"

namespace halfwave::passes {
namespace {

constexpr int64_t kMostPoints = int64_t{1} << 28;

// Each stage's points are scaled down before they are summed, as far as the transform's own scale
// goes, and far enough for a frequency's sum with its mirror image. So nothing overflows or
// underflows on the way to a result that fits.
void spread_scale(RealPlan& plan) {
  const int most = -std::ilogb(std::min(plan.fft.scale, 0.25));
  int64_t points = 2;
  int shift = 0;
  Stage* earlier = nullptr;
  for (PassShape& pass : plan.passes) {
    std::vector<Stage*> stages;
    for (int axis = kColumns; axis >= 1; --axis) {
      for (int i = 0; i < pass.dimension[axis].stages; ++i)
        stages.push_back(&pass.dimension[axis].stage[i]);
    }
    if (pass.inverse) std::ranges::reverse(stages);
    for (Stage* const stage : stages) {
      points *= stage->radix;
      const int more = lesser(std::bit_width<uint64_t>(points - 1), most) - shift;
      shift += more;
      if (earlier != nullptr) {
        earlier->shift = more;
      } else if (pass.inverse && pass.source.layout == Layout::kComplex) {
        pass.first_shift = more;  // So that the load is a plain copy.
      } else {
        plan.first_gain = std::exp2(-more);
      }
      earlier = stage;
    }
  }
  plan.last_gain = std::ldexp(plan.fft.scale, shift);
}

// Later passes work in place, and the source is not ours to change. A copy's rows are whole lines
// of the cache, so no store has to read what it does not cover.
int spare_columns(const RealPlan& plan) {
  const int columns = plan.transform.points(2) + 1;
  return round_up(columns, columns > 64 ? 16 : 4);
}

int64_t spare_bytes(const RealPlan& plan, int64_t items) {
  const int64_t rows = items * plan.transform.points() / plan.transform.points(2);
  return plan.fft.inverse && plan.passes.size() > 1 ? 8 * rows * spare_columns(plan) : 0;
}

}  // namespace

int64_t RealPlan::workspace(int64_t items) const {
  return spare_bytes(*this, items) +
         (passes[0].on_tensor_cores() ? kPartialBytes + items * int64_t{sizeof(Size)} : 0);
}

std::optional<RealPlan> plan_real_fft(const RealFft& fft, std::span<const int64_t> sizes,
                                      const Device& device) {
  if (!device.has_tensor_cores() || sizes.size() > 3 || sizes.back() % 2 == 1) return std::nullopt;
  RealPlan plan{fft, {fft.operand}, {}};
  SideAxes samples{};
  for (size_t i = 0; i < sizes.size(); ++i) {
    const size_t axis = 3 - sizes.size() + i;
    const int64_t points = axis == 2 ? sizes[i] / 2 : sizes[i];
    const auto radices = radices_for(points, fft.operand, fft.operand, device);
    if (!radices) return std::nullopt;
    plan.transform.axes[axis] = *radices;
    samples[axis] = {.count = static_cast<int>(points), .period = static_cast<int>(points)};
  }
  if (plan.transform.points() > kMostPoints) return std::nullopt;

  const int columns = plan.transform.points(2) + 1;
  std::vector<PassShape>& passes = plan.passes;
  passes = forward_passes(plan.transform, samples, columns, device);
  for (PassShape& pass : passes) {
    pass.source.element = pass.result.element = Scalar::kFp32;
    pass.result.natural = true;
  }
  passes[0].result.layout = Layout::kHalfSpectrum;
  passes[0].result.axes[2].count = passes[0].result.axes[2].period = columns;
  if (fft.inverse) passes = inverted(std::move(passes));

  SideShape& first = passes.front().source;
  SideShape& last = passes.back().result;
  first.element = fft.source;
  last.element = fft.result;
  if (passes[0].on_tensor_cores()) {
    first.scaled = last.scaled = true;
    plan.last_gain = fft.scale * std::sqrt(real(plan.transform.points())) / plan.transform.gain();
  } else {
    spread_scale(plan);
  }
  first.multiplied = plan.first_gain != 1;
  last.multiplied = plan.last_gain != 1;
  for (PassShape& pass : passes) pass = arranged(pass, device);
  return plan;
}

void run_real_fft(const RealPlan& plan, const void* source, void* result, int64_t items,
                  std::byte* workspace, const Device& device, const Launcher& launch) {
  const RealFft& fft = plan.fft;
  const int rows = plan.transform.points(1);
  const auto side = [&](const void* data, Scalar element, int columns) {
    const int64_t bytes =
        int64_t{2} * scalar_bytes(element) * plan.transform.points(0) * rows * columns;
    return Side{.values = {const_cast<void*>(data), 0, 0, bytes},
                .strides = {rows * columns, columns, 1},
                .doubled = fft.doubled};
  };
  const int half = plan.transform.points(2);
  Side first = side(source, fft.source, half + int{fft.inverse});
  Side last = side(result, fft.result, half + int{!fft.inverse});
  const Side between = fft.inverse ? side(workspace, Scalar::kFp32, spare_columns(plan))
                                   : side(result, Scalar::kFp32, half + 1);
  first.gain = plan.first_gain;
  last.gain = plan.last_gain;
  const Planes planes{.inners = Divisor(static_cast<int>(items))};

  if (plan.passes[0].on_tensor_cores()) {
    // A half spectrum stands for twice its energy, and tangling doubles each point.
    constexpr int kTop = 12;
    std::byte* const rest = workspace + spare_bytes(plan, items);
    auto* const partial = reinterpret_cast<Size*>(rest);
    first.sizes = last.sizes = {rest + kPartialBytes, 0, 0, sizeof(Size)};
    SideShape flat{.element = fft.source};
    flat.axes[2].count = static_cast<int>(first.values.inner / scalar_bytes(fft.source));
    Side values = first;
    values.strides[0] = values.strides[1] = 0;
    measure_planes(flat, {.planes = planes, .side = values, .partial = partial, .top = kTop},
                   device, launch);
  }
  for (const PassShape& pass : plan.passes) {
    launch_pass(pass,
                {.planes = planes,
                 .source = &pass == &plan.passes.front() ? first : between,
                 .result = &pass == &plan.passes.back() ? last : between},
                device, launch);
  }
}

}  // namespace halfwave::passes

#include "kernels/cpu/reductions.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "kernels/cpu/instruction_set.h"

namespace halfwave::cpu {
namespace {

constexpr int64_t kRun = 1024;
using Run = std::array<float, kRun + kMostLanes>;

// Calls visit(start, count, stride) for runs of up to kRun elements that cover a plane in order.
template <class Visit>
void for_each_run(const TensorView& tensor, std::byte* plane, Visit visit) {
  PerAxis sizes = tensor.sizes;
  const PerAxis& strides = tensor.strides;
  for (int i = 1; i >= 0 && (sizes[i] == 1 || strides[i] == sizes[2] * strides[2]); --i) {
    sizes[2] *= std::exchange(sizes[i], 1);
  }
  for (int64_t depth = 0; depth < sizes[0]; ++depth) {
    for (int64_t row = 0; row < sizes[1]; ++row) {
      for (int64_t first = 0; first < sizes[2]; first += kRun) {
        const int64_t offset = depth * strides[0] + row * strides[1] + first * strides[2];
        visit(plane + offset * scalar_bytes(tensor.element), std::min(kRun, sizes[2] - first),
              strides[2]);
      }
    }
  }
}

// For each sample of an axis, its places on the padded axis: its own first.
std::vector<std::vector<int64_t>> places_of(const Axis& axis) {
  std::vector<std::vector<int64_t>> places(axis.size);
  const int64_t before = axis.repeats_samples() ? axis.before : 0;
  for (int64_t i = 0; i < axis.size; ++i) places[i].push_back(before + i);
  for (int64_t i = -before; axis.repeats_samples() && i < axis.size + axis.after; ++i) {
    if (i < 0 || i >= axis.size) places[axis.source(i)].push_back(before + i);
  }
  return places;
}

void fold_row(const Axis& axis, float* row) {
  float* samples = row + axis.before;
  for (int64_t i = -axis.before; i < 0; ++i) samples[axis.source(i)] += samples[i];
  for (int64_t i = axis.size; i < axis.size + axis.after; ++i)
    samples[axis.source(i)] += samples[i];
}

std::vector<int> into_range(std::span<const float> peaks) {
  std::vector<int> exponents;
  for (const float peak : peaks) {
    const int own = peak > 0 ? std::ilogb(peak) : 0;
    exponents.push_back(std::clamp(own, kLowestPeakExponent, kHighestPeakExponent - 1) - own);
  }
  return exponents;
}

}  // namespace

std::vector<float> Reductions::peaks(const TensorView& tensor, int64_t width) const {
  const int64_t groups = tensor.channels / width;
  std::vector<float> peaks(tensor.items * groups);
  threads.share(std::ssize(peaks), [&](int /*worker*/, int64_t first, int64_t end) {
    Run run;
    for (int64_t i = first * width; i < end * width; ++i) {
      float peak = peaks[i / width];
      for_each_run(tensor, tensor.plane(i / tensor.channels, i % tensor.channels),
                   [&](const std::byte* from, int64_t count, int64_t stride) {
                     set.read(tensor.element, from, stride, count, run.data());
                     for (const float value : std::span(run).first(count)) {
                       if (std::isfinite(value)) peak = std::max(peak, std::abs(value));
                     }
                   });
      peaks[i / width] = peak;
    }
  });
  return peaks;
}

void Reductions::sum_channels(const TensorView& tensor, const TensorView& sums) const {
  // The running sums are those of a pixel's channels, or of one channel's neighbouring samples.
  const int64_t width = tensor.channel_stride == 1 && tensor.channels > 1 ? kMostLanes : 1;
  threads.share(divide_up(tensor.channels, width), [&](int /*worker*/, int64_t first, int64_t end) {
    Run run{};
    for (int64_t channel = first * width; channel < end * width; channel += width) {
      const int64_t channels = std::min(width, tensor.channels - channel);
      std::array<double, kMostLanes> totals{};
      const auto add = [&](const std::byte* from, int64_t count, int64_t stride) {
        set.read(tensor.element, from, stride, count, run.data());
        std::fill_n(run.begin() + count, kMostLanes, 0.0F);
        for (int64_t i = 0; i < count; i += kMostLanes) {
          for (int lane = 0; lane < kMostLanes; ++lane) totals[lane] += run[i + lane];
        }
      };
      for (int64_t item = 0; item < tensor.items; ++item) {
        for_each_run(tensor, tensor.plane(item, channel),
                     [&](const std::byte* from, int64_t count, int64_t stride) {
                       if (width == 1) return add(from, count, stride);
                       for (int64_t i = 0; i < count; ++i) {
                         add(from + i * stride * scalar_bytes(tensor.element), channels, 1);
                       }
                     });
      }
      for (int lane = 1; width == 1 && lane < kMostLanes; ++lane) totals[0] += totals[lane];
      std::ranges::copy(totals, run.begin());
      set.write(sums.element, run.data(), channels, sums.plane(0, channel), sums.channel_stride);
    }
  });
}

void Reductions::sum_parts(const TensorView& parts, std::span<const int> exponents,
                           const TensorView& sums) const {
  const int64_t filters = sums.items * sums.channels;
  threads.share(filters, [&](int /*worker*/, int64_t first, int64_t end) {
    Run run{};
    std::array<double, kRun> totals;
    for (int64_t filter = first; filter < end; ++filter) {
      const int64_t output = filter / sums.channels;
      const int64_t input = filter % sums.channels;
      const double scale =
          exponents.empty()
              ? 1
              : std::ldexp(1.0, exponents[output * std::ssize(exponents) / sums.items]);
      int64_t done = 0;
      for_each_run(
          sums, sums.plane(output, input), [&](std::byte* to, int64_t count, int64_t stride) {
            std::fill_n(totals.begin(), count, 0.0);
            for (int64_t item = output; item < parts.items; item += sums.items) {
              const float* part = reinterpret_cast<const float*>(parts.plane(item, input)) + done;
              for (int64_t i = 0; i < count; ++i) totals[i] += part[i];
            }
            for (int64_t i = 0; i < count; ++i) run[i] = static_cast<float>(totals[i] * scale);
            set.write(sums.element, run.data(), count, to, stride);
            done += count;
          });
    }
  });
}

void Reductions::fold(const Problem& problem, const TensorView& padded,
                      const TensorView& folded) const {
  std::array<Axis, kMaxRank> axes{};
  std::ranges::copy(problem.axes(), axes.end() - problem.rank);
  const auto depths = places_of(axes[0]);
  const auto rows = places_of(axes[1]);
  const int64_t before = axes[2].repeats_samples() ? axes[2].before : 0;
  threads.share(folded.items * folded.channels, [&](int /*worker*/, int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      const int64_t item = i / folded.channels;
      const int64_t channel = i % folded.channels;
      const auto row_at = [&](int64_t depth, int64_t row) {
        return reinterpret_cast<float*>(padded.plane(item, channel)) + depth * padded.strides[0] +
               row * padded.strides[1];
      };
      for (int64_t depth = 0; depth < folded.sizes[0]; ++depth) {
        for (int64_t row = 0; row < folded.sizes[1]; ++row) {
          // No other sample's sum takes in a sample's own row.
          float* sums = row_at(depths[depth][0], rows[row][0]);
          for (const int64_t d : depths[depth]) {
            for (const int64_t r : rows[row]) {
              const float* copy = row_at(d, r);
              for (int64_t j = 0; copy != sums && j < padded.sizes[2]; ++j) sums[j] += copy[j];
            }
          }
          if (axes[2].repeats_samples()) fold_row(axes[2], sums);
          const int64_t offset = depth * folded.strides[0] + row * folded.strides[1];
          set.write(folded.element, sums + before, folded.sizes[2],
                    folded.plane(item, channel) + offset * scalar_bytes(folded.element),
                    folded.strides[2]);
        }
      }
    }
  });
}

bool Scales::change_anything() const {
  const auto is_set = [](int exponent) { return exponent != 0; };
  return std::ranges::any_of(first, is_set) || std::ranges::any_of(second, is_set);
}

Scales filtering_scales(std::span<const float> signal, std::span<const float> filters) {
  Scales scales{into_range(signal), into_range(filters), {}};
  for (size_t i = 0; i < signal.size(); ++i) {
    scales.result.push_back(-scales.first[i] - scales.second[i % filters.size()]);
  }
  return scales;
}

Scales correlating_scales(std::span<const float> input, std::span<const float> gradient,
                          size_t groups) {
  constexpr int kUnset = std::numeric_limits<int>::min();
  Scales scales{into_range(input), into_range(gradient), std::vector<int>(groups, kUnset)};
  const auto counts = [&](size_t i) { return input[i] > 0 && gradient[i] > 0; };
  for (size_t i = 0; i < input.size(); ++i) {
    int& result = scales.result[i % groups];
    if (counts(i)) result = std::max(result, -scales.first[i] - scales.second[i]);
  }
  std::ranges::replace(scales.result, kUnset, 0);
  for (size_t i = 0; i < input.size(); ++i) {
    if (!counts(i)) continue;
    // The larger operand is the further from underflow.
    const int excess = scales.result[i % groups] + scales.first[i] + scales.second[i];
    (input[i] > gradient[i] ? scales.first : scales.second)[i] -= excess;
  }
  return scales;
}

}  // namespace halfwave::cpu

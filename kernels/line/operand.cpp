#include "kernels/line/launch.h"

#include <algorithm>
#include <array>
#include <span>

namespace halfwave {
namespace {

// With fewer channels, most of a channel transpose's warp groups would be idle.
constexpr int kFewestChannelsLast = 8;

int sample_stride(const TensorView& lines) {
  return lines.sizes[2] == 1 ? 1 : static_cast<int>(lines.strides[2]);
}

// A tensor and those beside it, from one channel on.
class Placed {
 public:
  Placed(const LineTensor& tensor, int64_t first_channel)
      : tensor_(tensor), first_channel_(first_channel) {}

  [[nodiscard]] std::byte* start(const TensorView& of) const {
    return of.data + first_channel_ * of.channel_stride * bytes_;
  }

  [[nodiscard]] Beside beside(const TensorView& other) const {
    return {reinterpret_cast<intptr_t>(start(other)) -
                reinterpret_cast<intptr_t>(start(tensor_.values)),
            (other.item_stride - tensor_.values.item_stride) * bytes_,
            (other.channel_stride - tensor_.values.channel_stride) * bytes_,
            (sample_stride(other) - sample_stride(tensor_.values)) * bytes_};
  }

  [[nodiscard]] int gates() const { return tensor_.second_output ? 2 : tensor_.gate ? 1 : 0; }

  [[nodiscard]] bool contiguous() const {
    return all([](const TensorView& of) { return sample_stride(of) == 1; });
  }

  [[nodiscard]] bool transposed() const {
    return !all([](const TensorView& of) {
      return of.channel_stride == 0 || of.channel_stride >= sample_stride(of);
    });
  }

  [[nodiscard]] bool has_aligned_lines() const {
    return all([&](const TensorView& of) {
      return starts_at(of, 16) && (of.item_stride | of.channel_stride) % kLineVector == 0;
    });
  }

  [[nodiscard]] bool has_aligned_pairs() const {
    return bytes_ == 2 && all([&](const TensorView& of) {
             return of.channel_stride == 1 && starts_at(of, 4) &&
                    (of.item_stride | sample_stride(of)) % 2 == 0;
           });
  }

 private:
  [[nodiscard]] bool starts_at(const TensorView& of, int alignment) const {
    return reinterpret_cast<intptr_t>(start(of)) % alignment == 0;
  }

  template <class Test>
  [[nodiscard]] bool all(Test test) const {
    const std::array<TensorView, 4> tensors{tensor_.values, tensor_.gate, tensor_.second_output,
                                            tensor_.second_gate};
    return std::ranges::all_of(std::span(tensors).first(size_t{1} << gates()), test);
  }

  const LineTensor& tensor_;
  int64_t first_channel_;
  int bytes_ = scalar_bytes(tensor_.values.element);
};

}  // namespace

LineOperand describe_lines(const LineTensor& tensor, const LineAccess& access, LineRange range) {
  const auto& [axis, plan, role, backward, is_result, reversed] = access;
  const Axis plain = plain_line(axis);
  const LineWindow window = plan.window(axis, role, backward);
  const Placed placed(tensor, range.first_channel);
  const Lines lines{.data = placed.start(tensor.values),
                    .item_stride = tensor.values.item_stride,
                    .channel_stride = tensor.values.channel_stride,
                    .sample_stride = sample_stride(tensor.values),
                    .length = static_cast<int>(plain.length(role)),
                    .first = reversed ? window.end - 1 : window.first,
                    .begin = window.begin,
                    .end = window.end,
                    .spacing = static_cast<unsigned>(line_spacing(axis, role)),
                    .size = static_cast<int>(axis.size),
                    .before = static_cast<int>(axis.before),
                    .mode = axis.mode,
                    .gate = placed.beside(tensor.gate),
                    .second_output = placed.beside(tensor.second_output),
                    .second_gate = placed.beside(tensor.second_gate)};
  LineFormat format{
      .data = tensor.values.element,
      .halves = window.end > plan.radices.points() ? 2 : 1,
      .reversed = reversed,
      .tiled = role != Role::kTaps && plan.step > 0,
      .wraps = role == (backward ? Role::kOutput : Role::kInput) && plain.repeats_samples(),
      .gates = placed.gates(),
      .spaced = lines.spacing > 1,
      .padded = role == Role::kInput && !is_result && folds_line(axis),
      .strided = !placed.contiguous(),
      // On the chip, the taps are too few to make all the warp groups work in step for them.
      .channels_last = placed.transposed() && range.channels >= kFewestChannelsLast &&
                       (role != Role::kTaps || plan.staged())};
  format.paired = format.channels_last && placed.has_aligned_pairs() && range.channels % 2 == 0;
  format.aligned = !format.spaced && !format.padded && !format.strided &&
                   placed.has_aligned_lines() && (lines.length | window.begin) % kLineVector == 0;
  return {format, lines, range.items};
}

}  // namespace halfwave

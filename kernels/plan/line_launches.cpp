// The launches of a LineSchedule, with their shapes and arguments.
#include <algorithm>
#include <cmath>

#include "kernels/plan/line_arrangement.h"
#include "kernels/plan/line_schedule.h"

namespace halfwave {

// The launches for some channels.
class LineSchedule::Chunk {
 public:
  Chunk(const LineSchedule& schedule, const LineTensors& tensors, int64_t first_channel,
        const Launcher& launch)
      : schedule_(schedule), tensors_(tensors), first_channel_(first_channel), launch_(launch) {
    common_.items = schedule.items_;
    common_.channels = static_cast<int>(
        std::min(schedule.chunk_channels_, schedule.problem_.groups - first_channel));
    common_.tiles = schedule.tiles_;
    common_.step = plan_.step;
    common_.peak_exponent = plan_.peak_exponent();
    common_.gain = static_cast<float>(std::sqrt(plan_.radices.points()));
  }

  void run() {
    const Role result_role = goal_.backward ? Role::kInput : Role::kOutput;
    LineShape shape = schedule_.plain_shape();
    LineArguments arguments = common_;
    const auto bind = [&](LineFormat& format, Lines& lines, const Operand& operand) {
      format = operand.format;
      lines = operand.lines;
    };
    const Operand source = read(describe(tensors_.source, source_role(), common_.items));
    bind(shape.source, arguments.source, source);
    Operand result, grad_taps, grad_taps_rows;
    if (goal_.result) {
      result = describe(tensors_.result, result_role, common_.items);
      bind(shape.taps, arguments.taps, read(describe(tensors_.taps, Role::kTaps, 1)));
      bind(shape.result, arguments.result, plan_.staged() ? source : result);
    }
    if (goal_.grad_taps) {
      grad_taps = describe(tensors_.grad_taps, Role::kTaps, schedule_.slices_);
      grad_taps_rows = plan_.staged() ? allocate(grad_taps.items) : grad_taps;
      bind(shape.input, arguments.input,
           read(describe(tensors_.input, Role::kInput, common_.items)));
      bind(shape.grad_taps, arguments.grad_taps, grad_taps_rows);
    }
    convolve(shape, arguments);
    if (plan_.staged() && goal_.result) synthesise(source, result);
    if (plan_.staged() && goal_.grad_taps) synthesise(grad_taps_rows, grad_taps);
  }

 private:
  struct Operand {
    LineFormat format;
    Lines lines;
    int items = 0;
  };

  [[nodiscard]] Operand describe(const LineTensor& tensor, Role role, int items) const {
    const Axis& axis = schedule_.problem_.axes()[0];
    const LineWindow window = plan_.window(axis, role, goal_.backward);
    const bool reversed = role == Role::kTaps && tensors_.reversed_taps;
    const int64_t length = axis.length(role);
    const int bytes = tensor.dtype.bytes();
    const auto start = [&](const LineStrides& of) {
      return reinterpret_cast<intptr_t>(of.data) + first_channel_ * of.channel_stride * bytes;
    };
    const auto beside = [&](const LineStrides& other) {
      return Beside{start(other) - start(tensor), (other.item_stride - tensor.item_stride) * bytes,
                    (other.channel_stride - tensor.channel_stride) * bytes};
    };
    const auto is_aligned = [&](const LineStrides& of) {
      return start(of) % 16 == 0 &&
             (of.item_stride | of.channel_stride | length | window.begin) % kLineVector == 0;
    };
    const Lines lines{
        .data = static_cast<char*>(tensor.data) + first_channel_ * tensor.channel_stride * bytes,
        .item_stride = tensor.item_stride,
        .channel_stride = tensor.channel_stride,
        .length = static_cast<int>(length),
        .first = reversed ? window.end - 1 : window.first,
        .begin = window.begin,
        .end = window.end,
        .gate = beside(tensor.gate),
        .twin = beside(tensor.twin),
        .twin_gate = beside(tensor.twin_gate)};
    return {{.data = line_scalar(tensor.dtype),
             .halves = window.end > plan_.radices.points() ? 2 : 1,
             .aligned = is_aligned(tensor) && is_aligned(tensor.gate) && is_aligned(tensor.twin) &&
                        is_aligned(tensor.twin_gate),
             .reversed = reversed,
             .tiled = role != Role::kTaps && plan_.step > 0,
             .wraps = role == source_role() && axis.repeats_samples(),
             .gates = tensor.twin.data != nullptr   ? 2
                      : tensor.gate.data != nullptr ? 1
                                                    : 0},
            lines,
            items};
  }

  [[nodiscard]] Role source_role() const { return goal_.backward ? Role::kOutput : Role::kInput; }

  // Spectra, as the last pass leaves them.
  Operand allocate(int items) {
    const int64_t lines = int64_t{items} * common_.channels;
    Operand rows{pass_shape(0).rows(), {.data = free_}, items};
    rows.lines.channel_stride = plan_.radices.rows();
    rows.lines.item_stride = common_.channels * rows.lines.channel_stride;
    rows.lines.exponents =
        reinterpret_cast<int*>(free_ + lines * plan_.period() * scalar_bytes(plan_.operand));
    free_ += lines * line_bytes(plan_);
    return rows;
  }

  // The same memory, as the first pass leaves it.
  [[nodiscard]] Operand after_first_pass(Operand rows) const {
    const int later = plan_.radices.passes[1];
    if (later > 1) rows.lines.exponents += rows.items * rows.lines.item_stride;
    rows.lines.item_stride /= later;
    rows.lines.channel_stride /= later;
    return rows;
  }

  // What the kernel on the chip reads for this operand.
  Operand read(const Operand& line) {
    if (!plan_.staged()) return line;
    constexpr int kSegmentSamples = 1 << 14;
    const Operand rows = allocate(line.items);
    common_.peaks =
        reinterpret_cast<Word*>(rows.lines.exponents + 2 * rows.lines.item_stride * line.items);
    common_.segments = lesser(divide_up(line.lines.end, kSegmentSamples), kMostSegments);
    pass(LinePassShape::kMeasure, 0, line, rows);
    pass(LinePassShape::kAnalyse, 0, line, after_first_pass(rows));
    if (plan_.radices.passes[1] > 1) pass(LinePassShape::kAnalyse, 1, after_first_pass(rows), rows);
    return rows;
  }

  void synthesise(const Operand& rows, const Operand& line) const {
    if (plan_.radices.passes[1] > 1)
      pass(LinePassShape::kSynthesise, 1, after_first_pass(rows), rows);
    pass(LinePassShape::kSynthesise, 0, line, after_first_pass(rows));
  }

  [[nodiscard]] LinePassShape pass_shape(int level) const {
    LinePassShape shape;
    shape.operand = plan_.operand;
    shape.radix = plan_.radices.passes[level];
    shape.row_points = plan_.radices.row_points() * (level == 0 ? plan_.radices.passes[1] : 1);
    return shape;
  }

  void pass(LinePassShape::Kind kind, int level, const Operand& line, const Operand& rows) const {
    const bool measures = kind == LinePassShape::kMeasure;
    // The measuring kernel is the same for every size.
    LinePassShape shape = measures ? LinePassShape{} : pass_shape(level);
    shape.kind = kind;
    shape.line = line.format;
    shape = arrange(shape, schedule_.device_);
    LineArguments arguments = common_;
    arguments.source = kind == LinePassShape::kSynthesise ? rows.lines : line.lines;
    arguments.result = kind == LinePassShape::kSynthesise ? line.lines : rows.lines;
    arguments.bias = bias();
    arguments.items = line.items;
    arguments.rows = arguments.first_rows = level == 0 ? 1 : plan_.radices.passes[0];
    const int64_t lines = int64_t{line.items} * common_.channels;
    arguments.row_blocks = static_cast<int>(
        std::min(divide_up(lines * shape.row_points, LinePassShape::kColumns * shape.warps),
                 schedule_.row_room(shape.blocks_per_multiprocessor, arguments.rows)));
    launch_({{shape},
             measures ? lines * arguments.segments : int64_t{arguments.row_blocks} * arguments.rows,
             arguments});
  }

  void convolve(const LineShape& shape, LineArguments arguments) const {
    const std::optional<LineShape> arranged = arrange(shape, schedule_.device_);
    if (!arranged) {
      // The taps' gradient comes first, since the result may overwrite the source.
      LineShape first = shape;
      LineShape second = shape;
      first.makes_result = second.makes_grad_taps = false;
      convolve_arranged(arrange(first, schedule_.device_).value(), arguments);
      convolve_arranged(arrange(second, schedule_.device_).value(), arguments);
      return;
    }
    convolve_arranged(*arranged, arguments);
  }

  void convolve_arranged(const LineShape& shape, LineArguments& arguments) const {
    arguments.bias = bias();
    arguments.rows = plan_.radices.rows();
    arguments.first_rows = plan_.radices.passes[0];
    arguments.slices = shape.makes_grad_taps
                           ? schedule_.slices_
                           : schedule_.choose_slices(shape, arguments.channels, arguments.items);
    arguments.slice_items = divide_up(arguments.items, arguments.slices);
    arguments.row_blocks = static_cast<int>(
        std::min(int64_t{arguments.channels} * arguments.slices,
                 schedule_.row_room(shape.blocks_per_multiprocessor, arguments.rows)));
    launch_({{shape}, int64_t{arguments.row_blocks} * arguments.rows, arguments});
  }

  [[nodiscard]] const void* bias() const {
    if (tensors_.bias == nullptr) return nullptr;
    return static_cast<const char*>(tensors_.bias) + first_channel_ * tensors_.result.dtype.bytes();
  }

  const LineSchedule& schedule_;
  const LinePlan& plan_ = schedule_.plan_;
  const LineGoal goal_ = schedule_.goal_;
  const LineTensors& tensors_;
  int64_t first_channel_;
  const Launcher& launch_;
  LineArguments common_;
  char* free_ = static_cast<char*>(tensors_.workspace);
};

void LineSchedule::run(const LineTensors& tensors, const Launcher& launch) const {
  for (int64_t first = 0; first < problem_.groups; first += chunk_channels_)
    Chunk(*this, tensors, first, launch).run();
}

LineLaunch plan_transpose(const LineTensor& source, const LineStrides& result,
                          std::array<int, 3> sizes) {
  const auto [items, channels, length] = sizes;
  LineLaunch launch;
  launch.kernel.shape = LineTransposeShape{source.dtype.bytes()};
  launch.blocks = int64_t{items} * divide_up(channels, LineTransposeShape::kSide) *
                  divide_up(length, LineTransposeShape::kSide);
  launch.arguments.source = {source.data, source.item_stride, source.channel_stride, length};
  launch.arguments.result = {result.data, result.item_stride, result.channel_stride};
  launch.arguments.channels = channels;
  return launch;
}

}  // namespace halfwave

// The launches of a LineSchedule, with their shapes and arguments.
#include <algorithm>
#include <cmath>

#include "kernels/line/launch.h"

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
    common_.levels = tensors.levels;
    common_.taps_levels = tensors.taps_levels;
    if (common_.levels.data != nullptr) common_.levels.data = tensors.levels.of(first_channel, 0);
    if (common_.taps_levels.data != nullptr)
      common_.taps_levels.data = tensors.taps_levels.of(first_channel, 0);
  }

  void run() {
    if (schedule_.is_lone()) return run_lone();
    LineShape shape = schedule_.plain_shape();
    LineArguments arguments = common_;
    // The taps go first, or they would push the source's rows out of L2.
    const Operand taps = goal_.result ? read(this->taps()) : Operand{};
    const Operand source = read(this->source());
    bind(shape.source, arguments.source, source);
    Operand input, grad_taps;
    if (goal_.result) {
      bind(shape.taps, arguments.taps, taps);
      bind(shape.result, arguments.result, plan_.staged() ? source : result());
    }
    if (goal_.grad_taps) {
      input = read(this->input());
      grad_taps = plan_.staged() ? allocate(schedule_.slices_) : this->grad_taps();
      bind(shape.input, arguments.input, input);
      bind(shape.grad_taps, arguments.grad_taps, grad_taps);
    }
    convolve(shape, arguments);
    if (plan_.staged()) join_levels();
    if (plan_.staged() && goal_.result) ifft(source, result(), has_levels());
    if (plan_.staged() && goal_.grad_taps) ifft(grad_taps, this->grad_taps());
    remake_output(input, taps);
  }

 private:
  using Operand = LineOperand;

  // The taps and the input go through as two items, with the output's gradient for their filter.
  // The first result takes that filter's place, so one warp group must make both.
  void run_lone() {
    const Operand operands = allocate(2);
    const Operand gradients = allocate(2);
    fft(source(), item_of(gradients, 0));
    fft(taps(), item_of(operands, 0));
    fft(input(), item_of(operands, 1));
    filter_rows(operands, item_of(gradients, 0), gradients, true);
    join_levels();
    ifft(item_of(gradients, 0), result(), has_levels());
    ifft(item_of(gradients, 1), grad_taps());
    remake_output(item_of(operands, 1), item_of(operands, 0));
  }

  [[nodiscard]] bool has_levels() const {
    return common_.levels.data != nullptr || common_.taps_levels.data != nullptr;
  }

  void join_levels() const {
    if (!has_levels()) return;
    LineArguments arguments = common_;
    arguments.rows = plan_.radices.rows();
    const int64_t records = goal_.grad_taps ? schedule_.terms() : common_.items;
    launch_(line_levels_call(records * common_.channels), &arguments);
  }

  void remake_output(const Operand& input, const Operand& taps) {
    if (!tensors_.output.values) return;
    filter_rows(input, taps, input, false);
    ifft(input, describe(tensors_.output, Role::kOutput, common_.items));
  }

  void filter_rows(const Operand& source, const Operand& taps, const Operand& result,
                   bool swapped) const {
    LineShape shape = schedule_.plain_shape();
    shape.backward = shape.swapped = swapped;
    shape.makes_grad_taps = false;
    LineArguments arguments = common_;
    arguments.items = source.items;
    bind(shape.source, arguments.source, source);
    bind(shape.taps, arguments.taps, taps);
    bind(shape.result, arguments.result, result);
    convolve(shape, arguments);
  }

  static void bind(LineFormat& format, Lines& lines, const Operand& operand) {
    format = operand.format;
    lines = operand.lines;
  }

  [[nodiscard]] Operand describe(const LineTensor& tensor, Role role, int items) const {
    const LineAccess access{.axis = schedule_.problem_.axes()[0],
                            .plan = plan_,
                            .role = role,
                            .backward = goal_.backward,
                            .is_result = &tensor == &tensors_.result,
                            .reversed = role == Role::kTaps && tensors_.reversed_taps};
    return describe_lines(tensor, access, {items, first_channel_, common_.channels});
  }

  [[nodiscard]] Operand source() const {
    return describe(tensors_.source, goal_.backward ? Role::kOutput : Role::kInput, common_.items);
  }
  [[nodiscard]] Operand result() const {
    return describe(tensors_.result, goal_.backward ? Role::kInput : Role::kOutput, common_.items);
  }
  [[nodiscard]] Operand input() const {
    return describe(tensors_.input, Role::kInput, common_.items);
  }
  [[nodiscard]] Operand taps() const { return describe(tensors_.taps, Role::kTaps, 1); }
  [[nodiscard]] Operand grad_taps() const {
    return describe(tensors_.grad_taps, Role::kTaps, schedule_.slices_);
  }

  // Spectra, as the last pass leaves them.
  Operand allocate(int items) {
    const int64_t lines = int64_t{items} * common_.channels;
    Operand rows{pass_shape(0).rows(), {.data = free_}, items};
    rows.lines.channel_stride = plan_.radices.rows();
    rows.lines.item_stride = common_.channels * rows.lines.channel_stride;
    rows.lines.exponents = reinterpret_cast<int*>(free_ + lines * spectrum_bytes_);
    rows.first_exponents = rows.lines.exponents + items * rows.lines.item_stride;
    rows.peaks = reinterpret_cast<Word*>(rows.first_exponents + items * rows.lines.item_stride);
    free_ += lines * line_bytes(plan_);
    return rows;
  }

  // Each operand's passes end before the next one's begin, so the items can share the rest.
  [[nodiscard]] Operand item_of(Operand rows, int item) const {
    rows.lines.data =
        static_cast<char*>(rows.lines.data) + item * spectrum_bytes_ * common_.channels;
    rows.lines.exponents += item * rows.lines.item_stride;
    rows.items = 1;
    return rows;
  }

  // The same memory, as the first pass leaves it.
  [[nodiscard]] Operand after_first_pass(Operand rows) const {
    const int later = plan_.radices.passes[1];
    if (later > 1) rows.lines.exponents = rows.first_exponents;
    rows.lines.item_stride /= later;
    rows.lines.channel_stride /= later;
    return rows;
  }

  // What the kernel on the chip reads for this operand.
  Operand read(const Operand& line) {
    if (!plan_.staged()) return line;
    const Operand rows = allocate(line.items);
    fft(line, rows);
    return rows;
  }

  void fft(const Operand& line, const Operand& rows) {
    if (!arranged_pass(true, 0, line).measures()) measure(line, rows.peaks);
    pass(true, 0, line, after_first_pass(rows));
    if (plan_.radices.passes[1] > 1) pass(true, 1, after_first_pass(rows), rows);
  }

  void measure(const Operand& line, Word* peaks) {
    constexpr int kSegmentSamples = 1 << 14;
    const LinePeaksShape shape{line.format};
    common_.peaks = peaks;
    common_.segments =
        lesser(divide_up(line.lines.end, kSegmentSamples / shape.channels()), kMostSegments);
    LineArguments arguments = common_;
    arguments.source = line.lines;
    arguments.items = line.items;
    const int64_t groups = int64_t{line.items} * divide_up(common_.channels, shape.channels());
    launch_(line_call(shape, groups * common_.segments), &arguments);
  }

  void ifft(const Operand& rows, const Operand& line, bool levels = false) const {
    if (plan_.radices.passes[1] > 1) pass(false, 1, after_first_pass(rows), rows);
    pass(false, 0, line, after_first_pass(rows), levels);
  }

  [[nodiscard]] LinePassShape pass_shape(int level) const {
    LinePassShape shape;
    shape.operand = plan_.operand;
    shape.radix = plan_.radices.passes[level];
    shape.row_points = plan_.radices.row_points() * (level == 0 ? plan_.radices.passes[1] : 1);
    shape.splits_table = plan_.splits_table(level);
    return shape;
  }

  [[nodiscard]] LinePassShape arranged_pass(bool is_forward, int level, const Operand& line) const {
    LinePassShape shape = pass_shape(level);
    shape.is_forward = is_forward;
    shape.line = line.format;
    return arrange(shape, schedule_.device_);
  }

  void pass(bool is_forward, int level, const Operand& line, const Operand& rows,
            bool levels = false) const {
    LinePassShape shape = arranged_pass(is_forward, level, line);
    shape.levels = levels;
    LineArguments arguments = common_;
    arguments.source = is_forward ? line.lines : rows.lines;
    arguments.result = is_forward ? rows.lines : line.lines;
    arguments.bias = bias();
    arguments.items = line.items;
    arguments.rows = arguments.first_rows = level == 0 ? 1 : plan_.radices.passes[0];
    const int64_t lines = int64_t{line.items} * round_up(common_.channels, shape.group_channels());
    arguments.blocks_per_row = static_cast<int>(
        std::min(divide_up(lines * shape.row_points, LinePassShape::kColumns * shape.warps),
                 schedule_.row_room(shape.blocks_per_multiprocessor, arguments.rows,
                                    shape.transpose.blocks)));
    launch_(line_call(shape, int64_t{arguments.blocks_per_row} * arguments.rows), &arguments);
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

  void convolve_arranged(LineShape shape, LineArguments& arguments) const {
    shape.levels = has_levels();
    arguments.bias = bias();
    arguments.rows = plan_.radices.rows();
    arguments.first_rows = plan_.radices.passes[0];
    arguments.slices = shape.makes_grad_taps ? schedule_.slices_
                       : shape.swapped
                           ? 1
                           : schedule_.choose_slices(shape, arguments.channels, arguments.items);
    arguments.slice_items = divide_up(arguments.items, arguments.slices);
    const int64_t slices =
        int64_t{round_up(arguments.channels, shape.group_channels())} * arguments.slices;
    const int64_t busy = shape.group_channels() > 1 ? slices / shape.warp_groups : slices;
    const int64_t room =
        schedule_.row_room(shape.blocks_per_multiprocessor, arguments.rows, shape.transpose.blocks);
    // How many large clusters the card holds depends on its layout, so it deals those out itself.
    arguments.blocks_per_row =
        static_cast<int>(shape.transpose.blocks > 2 ? busy : std::min(busy, room));
    launch_(line_call(shape, int64_t{arguments.blocks_per_row} * arguments.rows), &arguments);
  }

  [[nodiscard]] const void* bias() const {
    if (tensors_.bias == nullptr) return nullptr;
    return static_cast<const char*>(tensors_.bias) +
           first_channel_ * scalar_bytes(tensors_.result.values.element);
  }

  const LineSchedule& schedule_;
  const line::Plan& plan_ = schedule_.plan_;
  const LineGoal goal_ = schedule_.goal_;
  const LineTensors& tensors_;
  int64_t first_channel_;
  const Launcher& launch_;
  const int64_t spectrum_bytes_ = int64_t{plan_.fft_size()} * scalar_bytes(plan_.operand);
  LineArguments common_;
  char* free_ = static_cast<char*>(tensors_.workspace);
};

void LineSchedule::run(const LineTensors& tensors, const Launcher& launch) const {
  for (int64_t first = 0; first < problem_.groups; first += chunk_channels_)
    Chunk(*this, tensors, first, launch).run();
}

}  // namespace halfwave

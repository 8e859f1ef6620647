// Runs a causal sum as the operator would, with no torch, beside its definition in float64.
#pragma once

#include "kernels/causal/plan.h"
#include "kernels/cpu/instruction_set.h"
#include "tests/kernels/reference.h"

namespace halfwave::causal {

struct Case {
  SumKind kind;
  int items = 1;
  int length = 0;
  int taps = 0;
  std::vector<int> log_sizes{};
  std::vector<int> offsets{};  // Where sequences are packed.
  int first = 0;
  int results = length;
};

// On a GPU through a launcher, or else by the CPU's kernels for so many lanes.
struct Runner {
  Launcher launcher{};
  int lanes = 4;
  Device device = kH200;
};

class HostSum {
 public:
  static constexpr int kChannels = 2;

  explicit HostSum(const Case& given) : case_(given) {
    std::mt19937 random(given.length);
    for (HostTensor* each : {&source, &source_gate, &taps, &result_gate})
      each->fill_gaussian(random, 0.1F);
    plan_.levels = static_cast<int>(given.log_sizes.size());
    std::ranges::copy(given.log_sizes, plan_.log_sizes.begin());
    plan_.transform = given.kind.source == Scalar::kFp32 ? Scalar::kFp64 : Scalar::kFp32;
    plan_.spectra = given.kind.source == Scalar::kFp32 ? kFp64 : kFp32;
    plan_.margin = given.kind.source == Scalar::kFp32 ? 0x1p13 : 0x1p7;
  }

  // Where a time of a line is, in any of the tensors of lines.
  [[nodiscard]] int64_t place(const HostTensor& lines, int line, int time) const {
    const int64_t length = lines.size() / case_.items / kChannels;
    return line * length + (case_.kind.backward ? length - 1 - time : time);
  }

  std::vector<double> run(const Runner& runner) {
    plan_.on_gpu = bool{runner.launcher};
    Sum sum = this->sum();
    for (int i = 0; i < plan_.levels; ++i) {
      Level level = level_of(plan_, i, sum);
      give_all_memory(level);
      plan_.on_gpu ? launch(level, runner.device, runner.launcher)
                   : cpu::instruction_set(runner.lanes).causal_level(level, {});
      sum.past[sum.kind.levels++] = level.past;
    }
    std::array<bool, 128> doubtful{};
    if (sum.margin > 0) sum.doubtful = doubtful.data();
    plan_.on_gpu ? launch(sum, runner.device, runner.launcher)
                 : cpu::instruction_set(runner.lanes).causal_head(sum, {});
    return result_.values();
  }

  // With `result_gate`'s values for the results' gradient.
  std::vector<double> run_gradient(const Runner& runner) {
    plan_.on_gpu = bool{runner.launcher};
    Sum sum = this->sum();
    sum.result = {lines(result_gate), {}};
    Gradient gradient = gradient_of(plan_, sum);
    give_all_memory(gradient.level);
    std::vector<float> values(taps.size(), NAN);
    gradient.result = values.data();
    plan_.on_gpu ? launch(gradient, runner.device, runner.launcher)
                 : cpu::instruction_set(runner.lanes).causal_gradient(gradient, {});
    return {values.begin(), values.end()};
  }

  // The results, and the taps' gradient.
  [[nodiscard]] std::array<std::vector<double>, 2> exact() const {
    const std::vector<double> x = source.values(), gates = source_gate.values(), w = taps.values();
    std::vector<double> y(result_.size()), dw(w.size());
    for (int line = 0; line < case_.items * kChannels; ++line) {
      for (int i = 0; i < case_.results; ++i) {
        const int time = case_.first + i;
        const Interval own = sequences().around(time);
        const int64_t at = place(result_, line, i);
        const double gate = result_gate[at];
        for (int from = greater(time + 1 - case_.taps, own.first); from < lesser(time + 1, own.end);
             ++from) {
          const int64_t read = place(source, line, from);
          const double sample = x[read] * (case_.kind.source_gate ? gates[read] : 1);
          const int tap = line % kChannels * case_.taps + time - from;
          y[at] += sample * w[tap];
          dw[tap] += sample * gate;
        }
        if (case_.kind.result_gate) y[at] *= gate;
      }
    }
    return {y, dw};
  }

 private:
  static Format format(Scalar element) {
    return element == Scalar::kFp32 ? kFp32 : element == Scalar::kFp16 ? kFp16 : kBf16;
  }
  [[nodiscard]] HostTensor tensor(Scalar element, int length) const {
    return {format(element), {case_.items, kChannels, 1, 1, length}};
  }
  [[nodiscard]] Lines lines(HostTensor& values) const {
    const TensorView view = case_.kind.backward ? values.view().reversed() : values.view();
    return {view.data, view.item_stride, view.channel_stride};
  }
  [[nodiscard]] Sequences sequences() const {
    if (case_.offsets.empty()) return {nullptr, 1, case_.length};
    return {case_.offsets.data(), static_cast<int>(case_.offsets.size()) - 1, case_.length};
  }

  Sum sum() {
    Sum sum;
    sum.kind = case_.kind;
    sum.kind.packed = !case_.offsets.empty();
    sum.items = case_.items;
    sum.channels = kChannels;
    sum.sequences = sequences();
    sum.first = case_.first;
    sum.results = case_.results;
    sum.taps = case_.taps;
    sum.head = plan_.head(sum.reach());
    sum.source = {lines(source), case_.kind.source_gate ? lines(source_gate) : Lines()};
    sum.result = {lines(result_), case_.kind.result_gate ? lines(result_gate) : Lines()};
    sum.filters = {taps.view().data, 0, case_.taps};
    sum.margin = plan_.levels > 0 && sum.reach() <= kLongestRepaired ? plan_.margin : 0;
    return sum;
  }

  // It starts as NaNs.
  void give_all_memory(Level& level) {
    const auto take = [&](int64_t bytes) {
      return memory_.emplace_back(bytes, std::byte{0xff}).data();
    };
    const int64_t slots = int64_t{level.result_items()} * kChannels * level.past.slots;
    level.past.sums = take(4 * slots * level.size());
    level.past.noise = take(4 * slots);
    give_memory(level, take(level_bytes(level)));
  }

  Case case_;
  Plan plan_;
  std::vector<std::vector<std::byte>> memory_;
  HostTensor result_ = tensor(case_.kind.result, case_.results);

 public:
  HostTensor source = tensor(case_.kind.source, case_.length);
  HostTensor source_gate = tensor(case_.kind.source, case_.length);
  HostTensor result_gate = tensor(case_.kind.source, case_.results);
  HostTensor taps{format(case_.kind.taps), {1, kChannels, 1, 1, case_.taps}};
};

}  // namespace halfwave::causal

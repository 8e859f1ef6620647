#include "ops/src/causal/sum.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <vector>

#include "kernels/cpu/instruction_set.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/engines/cpu/engine.h"
#include "ops/src/formats.h"
#include "ops/src/gpu.h"

namespace halfwave::causal {
namespace {

Lines lines_of(const at::Tensor& tensor, bool from_the_end) {
  if (!tensor.defined()) return {};
  const TensorView view = from_the_end ? view_of(tensor).reversed() : view_of(tensor);
  return {view.data, view.item_stride, view.channel_stride};
}

const void* data_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr() : nullptr;
}

Sum sum_of(const Plan& plan, const Call& call) {
  const auto narrow = [](int64_t count) { return static_cast<int>(count); };
  const auto gated = [&](const GatedTensors& tensors) {
    return GatedLines{lines_of(tensors.values, call.backward),
                      lines_of(tensors.gate, call.backward)};
  };
  const at::IntArrayRef sizes = call.source.values.sizes();
  Sum sum{.kind = call.kind(),
          .items = narrow(sizes[0]),
          .channels = narrow(sizes[1]),
          .sequences = {static_cast<const int*>(data_of(call.offsets)),
                        call.offsets.defined() ? narrow(call.offsets.size(0) - 1) : 1,
                        narrow(sizes[2])},
          .first = narrow(call.first),
          .results = narrow(call.result.values.size(2)),
          .taps = narrow(call.taps.size(2)),
          .padding = call.padding,
          .source = gated(call.source),
          .latest = lines_of(call.latest, false),
          .result = gated(call.result),
          .second_result = gated(call.second_result),
          .filters = lines_of(call.taps, call.reversed_taps),
          .bias = data_of(call.bias),
          .skip = data_of(call.skip),
          .past = {},
          .margin = plan.repairs ? plan.margin : 0,
          .repairs = call.repairs};
  sum.head = plan.head(sum.reach());
  return sum;
}

const cpu::InstructionSet& cpu_kernels() {
  return cpu::instruction_set(cpu::describe_host().vector_lanes);
}

// Each worker keeps the spectra of one line.
cpu::Threads threads_for(const Job& job, Level level) {
  level.channels = level.source.items = level.filter.items = 1;
  cpu::Threads threads = cpu::torch_threads();
  threads.count = static_cast<int>(
      std::clamp<int64_t>(job.request.workspace_limit / level_bytes(level), 1, threads.count));
  return threads;
}

// Some lines of a call, with neighbouring samples, on the device that works on them.
class Part {
 public:
  Part(const Plan& plan, const Call& whole, Range items, Range channels, bool writes)
      : call(whole), device_(plan.on_gpu ? whole.taps.device() : at::kCPU) {
    const auto some = [](const at::Tensor& all, int64_t dim, Range range) {
      const bool is_whole = all.size(dim) == range.count || all.size(dim) == 1;
      return is_whole ? all : all.narrow(dim, range.first, range.count);
    };
    for (GatedTensors* gated : {&call.source, &call.result, &call.second_result}) {
      for (at::Tensor* lines : {&gated->values, &gated->gate}) {
        if (!lines->defined()) continue;
        *lines = some(some(*lines, 0, items), 1, channels);
        if (serves(plan, *lines)) continue;
        const at::Tensor given =
            std::exchange(*lines, at::empty(lines->sizes(), lines->options().device(device_)));
        if (writes && gated != &call.source && lines == &gated->values) {
          results_.emplace_back(given, *lines);
        } else {
          copy_lines(*lines, given);
        }
      }
    }
    call.taps = here(some(some(call.taps, 0, items), 1, channels));
    if (call.taps.stride(2) != 1) call.taps = call.taps.contiguous();
    if (call.bias.defined()) call.bias = here(some(call.bias, 0, channels)).contiguous();
    if (call.skip.defined())
      call.skip = here(some(call.skip, 0, channels)).to(call.sums_dtype()).contiguous();
    if (call.offsets.defined()) call.offsets = here(call.offsets);
  }

  static bool serves(const Plan& plan, const at::Tensor& lines) {
    return (plan.on_gpu || lines.is_cpu()) && (lines.size(2) == 1 || lines.stride(2) == 1);
  }

  [[nodiscard]] at::Tensor here(const at::Tensor& tensor) const {
    return tensor.device() == device_ ? tensor : tensor.to(device_);
  }

  void hand_back() const {
    for (const auto& [given, own] : results_) copy_lines(given, own);
  }

  Call call;

 private:
  at::Device device_;
  std::vector<std::pair<at::Tensor, at::Tensor>> results_;
};

// Takes whole channels while they fit, and else some items of one. `bytes` gives what a channel of
// so many items needs beyond the copies.
template <class Bytes, class Visit>
void for_each_part(const Job& job, const Plan& plan, const Call& call, bool splits_items,
                   Bytes bytes, Visit visit) {
  constexpr int64_t kMostLines = 1 << 24;
  constexpr int64_t kCachedBytes = 8 << 20;
  int64_t copies = 0;
  for (const GatedTensors* gated : {&call.source, &call.result, &call.second_result}) {
    for (const at::Tensor* lines : {&gated->values, &gated->gate}) {
      if (lines->defined() && !Part::serves(plan, *lines))
        copies += lines->size(2) * lines->element_size();
    }
  }
  const auto needed = [&](int64_t items) {
    return std::max<int64_t>(items * copies + bytes(static_cast<int>(items)), 1);
  };
  const at::IntArrayRef sizes = call.source.values.sizes();
  int64_t room = job.request.workspace_limit;
  if (!plan.on_gpu) room = std::min(room, std::max(kCachedBytes, job.request.threads * needed(1)));
  int64_t items = std::min(sizes[0], kMostLines);
  if (!splits_items) {
    items = sizes[0];
  } else if (needed(items) > room) {
    items = std::max<int64_t>(room / needed(1), 1);
  }
  const int64_t most = std::clamp<int64_t>(room / needed(items), 1, divide_up(kMostLines, items));
  // The parts are alike, and a transposed view is cut between its sectors.
  int64_t channels = divide_up(sizes[1], divide_up(sizes[1], most));
  if (most < sizes[1] && most >= 16) channels = std::min(round_up(channels, 16), most / 16 * 16);
  for_each_chunk(sizes[1], channels, [&](Range some_channels) {
    for_each_chunk(sizes[0], items, [&](Range some_items) { visit(some_items, some_channels); });
  });
}

Sum one_channel(Sum sum, int items) {
  sum.items = items;
  sum.channels = 1;
  return sum;
}

// Gives the level room for its sums and, on a GPU, for its spectra, which `launch` must then use.
template <class Launch>
LevelSums with_memory(const Plan& plan, const Call& call, Level& level, Launch launch) {
  const at::TensorOptions options = call.taps.options().dtype(call.sums_dtype());
  const int64_t items = level.result_items();
  LevelSums made{at::empty({items, level.channels, level.past.slots, level.size()}, options),
                 at::empty({items, level.channels, level.past.slots}, options),
                 level.past.first_slot};
  level.past.sums = made.sums.data_ptr();
  level.past.noise = made.noise.data_ptr();
  at::Tensor spectra;
  if (plan.on_gpu) {
    spectra = at::empty(level_bytes(level), options.dtype(at::kByte));
    give_memory(level, static_cast<std::byte*>(spectra.data_ptr()));
  }
  launch();
  return made;
}

LevelSums sum_level(const Job& job, const Plan& plan, int index, const Call& call) {
  Level level = level_of(plan, index, sum_of(plan, call));
  return with_memory(plan, call, level, [&] {
    plan.on_gpu ? launch(level, job.device, gpu::launcher(call.taps.device()))
                : cpu_kernels().causal_level(level, threads_for(job, level));
  });
}

void sum_head(const Job& job, const Plan& plan, const Call& call,
              std::span<const LevelSums> levels) {
  Sum sum = sum_of(plan, call);
  for (const auto& [sums, noise, first_slot] : levels) {
    const int index = sum.kind.levels++;
    sum.past[index] = {sums.data_ptr(), noise.data_ptr(), plan.log_sizes[index],
                       static_cast<int>(first_slot), static_cast<int>(sums.size(2))};
  }
  if (levels.empty()) sum.margin = 0;
  if (!plan.on_gpu) return cpu_kernels().causal_head(sum, cpu::torch_threads());
  at::Tensor doubtful;
  if (sum.margin > 0 && sum.results > Sum::kFewResults) {
    doubtful = at::zeros({sum.items, sum.channels}, call.taps.options().dtype(at::kBool));
    sum.doubtful = doubtful.data_ptr<bool>();
  }
  launch(sum, job.device, gpu::launcher(call.taps.device()));
}

// A level's bytes for one channel of so many items: those that stay, and those that pass.
std::array<int64_t, 2> bytes_of(const Plan& plan, const Level& level) {
  return {int64_t{level.result_items()} * level.past.slots * (level.size() + 1) *
              scalar_bytes(level.sums),
          plan.on_gpu ? level_bytes(level) : 0};
}

}  // namespace

SumKind Call::kind() const {
  const auto element = [](const at::Tensor& tensor) { return scalar_of(format_of(tensor)); };
  return {.source = element(source.values),
          .taps = element(taps),
          .result = element(result.values),
          .backward = backward,
          .reversed_taps = reversed_taps,
          .source_gate = source.gate.defined(),
          .result_gate = result.gate.defined(),
          .second_result = second_result.values.defined(),
          .bias = bias.defined(),
          .skip = skip.defined(),
          .packed = offsets.defined()};
}

at::Tensor safe_offsets(const at::Tensor& cu_seqlens, int64_t length, bool backward) {
  at::Tensor offsets = cu_seqlens.new_empty(cu_seqlens.size(0) + 2, at::kInt);
  const at::Tensor given = cu_seqlens.contiguous();
  const OffsetsArguments arguments{given.const_data_ptr(),    offsets.data_ptr<int>(),
                                   given.element_size() == 8, static_cast<int>(given.size(0)),
                                   static_cast<int>(length),  backward};
  if (given.is_cpu()) {
    for (int i = 0, highest = 0; i < arguments.count + 2; ++i)
      arguments.put(i, highest = greater(highest, arguments.clamped(i)));
  } else {
    launch(arguments, gpu::launcher(given.device()));
  }
  return offsets;
}

void run(const Job& job, const Plan& plan, const Call& call) {
  const c10::DeviceGuard guard(call.taps.device());
  const Sum whole = sum_of(plan, call);
  // A stream's first results come before its later levels.
  int count = plan.levels;
  while (count > 0 && whole.first + whole.results <= 1 << plan.log_sizes[count - 1]) --count;
  const auto bytes = [&](int items) {
    int64_t staying = 0, passing = 0;
    for (int i = 0; i < count; ++i) {
      const auto [stays, passes] = bytes_of(plan, level_of(plan, i, one_channel(whole, items)));
      staying += stays;
      passing = std::max(passing, passes);
    }
    return staying + passing;
  };
  for_each_part(job, plan, call, /*splits_items=*/true, bytes, [&](Range items, Range channels) {
    const Part part(plan, call, items, channels, /*writes=*/true);
    std::vector<LevelSums> levels(count);
    for (int i = 0; i < count; ++i) levels[i] = sum_level(job, plan, i, part.call);
    sum_head(job, plan, part.call, levels);
    part.hand_back();
  });
}

at::Tensor taps_gradient(const Job& job, const Plan& plan, const Call& call) {
  const c10::DeviceGuard guard(call.taps.device());
  const Sum whole = sum_of(plan, call);
  at::Tensor result = at::empty({whole.channels, whole.reach()},
                                call.taps.options()
                                    .dtype(call.sums_dtype())
                                    .device(plan.on_gpu ? call.taps.device() : at::kCPU));
  const auto bytes = [&](int items) {
    const auto [stays, passes] = bytes_of(plan, gradient_of(plan, one_channel(whole, items)).level);
    return stays + passes;
  };
  for_each_part(job, plan, call, /*splits_items=*/false, bytes, [&](Range items, Range channels) {
    const Part part(plan, call, items, channels, /*writes=*/false);
    Gradient gradient = gradient_of(plan, sum_of(plan, part.call));
    gradient.result = result[channels.first].data_ptr();
    with_memory(plan, part.call, gradient.level, [&] {
      plan.on_gpu ? launch(gradient, job.device, gpu::launcher(result.device()))
                  : cpu_kernels().causal_gradient(gradient, threads_for(job, gradient.level));
    });
  });
  return result.to(call.taps.device());
}

LevelSums run_level(const Job& job, const Plan& plan, int index, const Call& call) {
  const c10::DeviceGuard guard(call.taps.device());
  const Sum whole = sum_of(plan, call);
  const auto bytes = [&](int items) {
    const auto [stays, passes] = bytes_of(plan, level_of(plan, index, one_channel(whole, items)));
    return stays + passes;
  };
  LevelSums all;
  for_each_part(job, plan, call, /*splits_items=*/true, bytes, [&](Range items, Range channels) {
    const LevelSums own =
        sum_level(job, plan, index, Part(plan, call, items, channels, /*writes=*/true).call);
    if (items.count == whole.items && channels.count == whole.channels) {
      all = own;
      return;
    }
    all.first_slot = own.first_slot;
    for (const auto member : {&LevelSums::sums, &LevelSums::noise}) {
      at::DimVector sizes((own.*member).sizes());
      std::tie(sizes[0], sizes[1]) = std::tie(whole.items, whole.channels);
      if (!(all.*member).defined()) all.*member = (own.*member).new_empty(sizes);
      (all.*member)
          .narrow(0, items.first, items.count)
          .narrow(1, channels.first, channels.count)
          .copy_(own.*member);
    }
  });
  return all;
}

void run_head(const Job& job, const Plan& plan, const Call& call,
              std::span<const LevelSums> levels) {
  const c10::DeviceGuard guard(call.taps.device());
  const at::IntArrayRef sizes = call.source.values.sizes();
  const Part part(plan, call, {0, sizes[0]}, {0, sizes[1]}, /*writes=*/true);
  std::vector<LevelSums> own(levels.begin(), levels.end());
  for (LevelSums& level : own)
    level = {part.here(level.sums), part.here(level.noise), level.first_slot};
  sum_head(job, plan, part.call, own);
  part.hand_back();
}

}  // namespace halfwave::causal

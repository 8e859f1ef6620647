#include "ops/src/conv/selection.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>
#include <chrono>
#include <mutex>

#include "ops/src/conv/geometry.h"
#include "ops/src/engines/common/results.h"
#include "ops/src/fallback.h"
#include "ops/src/formats.h"
#include "ops/src/rehearsal.h"

namespace halfwave {
namespace {

constexpr int kMostRounds = 5;
constexpr double kEnoughSeconds = 0.05;

// Makes one result from noise, which needs no repairs. It leaves torch's random numbers alone.
class TimingInputs {
 public:
  TimingInputs(const Problem& problem, Role made, at::Device device)
      : made_(made),
        like_(at::empty({}, at::device(device).dtype(dtype_of(problem.dtype)))),
        layout_(layout_of(problem)) {
    const int64_t filters = problem.groups * problem.group_outputs;
    const at::Generator random = at::globalContext().defaultGenerator(device).clone();
    const auto noise = [&](Role role, at::IntArrayRef leading) {
      const at::DimVector sizes = sizes_of(problem, role, leading);
      return ResultShape{{sizes.begin(), sizes.end()}, layout_}.empty_like(like_).normal_(0, 1,
                                                                                          random);
    };
    tensors_.input = noise(Role::kInput, {problem.batch, problem.groups * problem.group_inputs});
    tensors_.weight = noise(Role::kTaps, {filters, problem.group_inputs});
    if (made != Role::kOutput)
      tensors_.grad_output = noise(Role::kOutput, {problem.batch, filters});
  }

  void run(const Plan& plan) const {
    const bool of_input = made_ == Role::kInput;
    const at::Tensor result =
        made_ == Role::kOutput
            ? run_forward(plan, {tensors_.input, tensors_.weight, {}})
            : run_backward(plan, tensors_, {of_input, !of_input, false})[of_input ? 0 : 1];
    std::ignore = ResultShape{c10::SymDimVector(result.sym_sizes()), layout_}.conform(result);
  }

 private:
  Role made_;
  at::Tensor like_;
  at::MemoryFormat layout_;
  BackwardTensors tensors_;
};

class Stopwatch {
 public:
  explicit Stopwatch(at::Device device) {
    constexpr int64_t kBallastBytes = 64 << 20;
    if (!device.is_cpu()) ballast_ = at::empty(kBallastBytes, at::device(device).dtype(at::kByte));
  }

  [[nodiscard]] double seconds(const TimingInputs& inputs, const Plan& plan) const {
    if (!ballast_.defined()) {
      const auto start = std::chrono::steady_clock::now();
      inputs.run(plan);
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    const at::Device device = ballast_.device();
    const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
    c10::Event start(device.type(), c10::EventFlag::BACKEND_DEFAULT);
    c10::Event end(device.type(), c10::EventFlag::BACKEND_DEFAULT);
    // This empties the L2 cache, and keeps the GPU busy while the host queues the call.
    constexpr int kSweeps = 8;
    for (int i = 0; i < kSweeps; ++i) ballast_.zero_();
    start.record(stream);
    inputs.run(plan);
    end.record(stream);
    end.synchronize();
    return 1e-3 * start.elapsedTime(end);
  }

 private:
  at::Tensor ballast_;
};

template <class Work>
bool fits_in_memory(Work work) {
  try {
    work();
    return true;
  } catch (const c10::OutOfMemoryError&) {
    return false;
  }
}

}  // namespace

std::vector<std::optional<double>> time_plans(const Problem& problem,
                                              const std::vector<Plan>& plans, Role made,
                                              at::Device device) {
  const EngineScope scope(device);
  const Rehearsal::Pause timings_are_real;
  std::vector<std::optional<double>> least(plans.size());
  const bool finished = fits_in_memory([&] {
    const TimingInputs inputs(problem, made, device);
    const Stopwatch stopwatch(device);
    // First runs compile kernels, which threads may do side by side. Timings must not overlap.
    const std::vector<size_t> runners = with_all_kernels([&] {
      std::vector<size_t> able;
      for (size_t i = 0; i < plans.size(); ++i) {
        try {
          if (fits_in_memory([&] { inputs.run(plans[i]); })) able.push_back(i);
        } catch (const KernelError& error) {
          warn_of_fallback(error);
        }
      }
      return able;
    });
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    double spent = 0;
    // The plans take turns, so that a slow spell meets them all.
    for (int round = 0; round < kMostRounds && spent < kEnoughSeconds; ++round) {
      for (const size_t i : runners) {
        const double seconds = stopwatch.seconds(inputs, plans[i]);
        least[i] = std::min(least[i].value_or(seconds), seconds);
        spent += seconds;
      }
    }
  });
  return finished ? least : std::vector<std::optional<double>>(plans.size());
}

}  // namespace halfwave

#include "ops/src/conv/selection.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <halfwave/functional.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <tuple>

#include "kernels/core/lru_cache.h"
#include "ops/src/conv/geometry.h"
#include "ops/src/engines/cpu/engine.h"
#include "ops/src/fallback.h"
#include "ops/src/gpu.h"
#include "ops/src/tracking.h"

namespace halfwave {
namespace {

std::atomic<int64_t> current_limit{Request().workspace_limit};

Request checked_request(std::string_view precision, std::string_view algorithm) {
  try {
    return parse_request(precision, algorithm);
  } catch (const std::invalid_argument& error) {
    C10_THROW_ERROR(ValueError, error.what());
  }
}

}  // namespace

Device describe(at::Device device) {
  return device.is_cpu() ? cpu::describe_host() : gpu::describe(device);
}

int64_t workspace_limit() { return current_limit; }

Request request_for(std::string_view precision, std::string_view algorithm,
                    const at::Tensor& input) {
  const at::Context& flags = at::globalContext();
  Request request = checked_request(precision, algorithm);
  request.workspace_limit = current_limit;
  request.fixed_sizes = flags.benchmarkCuDNN();
  // Timings vary from run to run, and the results' bits would vary with them.
  request.timed = !request.engine && flags.benchmarkCuDNN() && !flags.deterministicCuDNN() &&
                  !flags.deterministicAlgorithms();
  if (input.is_cpu()) {
    request.threads = at::get_num_threads();
  } else if (input.scalar_type() == at::kFloat) {
    request.tf32 = flags.float32Precision(at::Float32Backend::CUDA, at::Float32Op::CONV) ==
                   at::Float32Precision::TF32;
  }
  return request;
}

// Its own locks let threads plan and time different problems at once.
class Selection::Entry {
 public:
  Entry(const Problem& problem, const Request& request, const Device& device)
      : problem(problem), request_(request), device_(device) {}

  static std::shared_ptr<Entry> find(const Problem& problem, const Request& request,
                                     const Device& device) {
    constexpr int64_t kCachedProblems = 2048;
    static LruCache<std::tuple<Problem, Request, Device>, Entry> entries(kCachedProblems);
    std::shared_ptr<Entry> entry = entries.get({problem, request, device}, /*pin=*/false, [&] {
      return std::make_shared<Entry>(problem, request, device);
    });
    entry->plan();
    return entry;
  }

  [[nodiscard]] std::shared_ptr<Entry> without_kernels() const {
    Request request = request_;
    request.kernels_failed = true;
    return find(problem, request, device_);
  }

  const Choice& choice(Role made, at::Device device, bool plain) {
    if (!request_.timed || problem.empty()) return estimated_[made];
    Timed& timed = timed_[made];
    if (timed.done) return timed.choice;
    const bool can_wait = device.is_cpu() || (gpu::serves(device) && !gpu::capturing(device));
    if (!plain || !can_wait) return estimated_[made];
    const std::scoped_lock lock(timed.mutex);
    if (!timed.done) {
      timed.choice = time(made, device);
      timed.done = true;
    }
    return timed.choice;
  }

  [[nodiscard]] bool can_fall_back() const {
    return request_.engine.value_or(Engine::kVendor) == Engine::kVendor && !request_.kernels_failed;
  }

  Problem problem;
  std::atomic<bool> kernels_failed;
  Candidates candidates;

 private:
  struct Timed {
    std::mutex mutex;
    std::atomic<bool> done;
    Choice choice;
  };

  void plan() {
    if (planned_) return;
    const std::scoped_lock lock(mutex_);
    if (planned_) return;
    try {
      candidates = find_candidates(problem, request_, device_);
    } catch (const std::runtime_error& error) {
      C10_THROW_ERROR(Error, error.what());
    }
    for (const Role made : kResults) estimated_[made] = choose_by_estimate(candidates, made);
    planned_ = true;
  }

  // Direct convolution goes first: its time shows which kernels are worth compiling.
  [[nodiscard]] Choice time(Role made, at::Device device) const {
    const std::vector<Plan>& plans = candidates.plans;
    std::vector<std::optional<double>> seconds(plans.size());
    const auto race = [&](const std::vector<size_t>& runners) {
      std::vector<Plan> rivals;
      rivals.reserve(runners.size());
      for (const size_t i : runners) rivals.push_back(plans[i]);
      const std::vector<std::optional<double>> times = time_plans(problem, rivals, made, device);
      for (size_t i = 0; i < runners.size(); ++i) seconds[runners[i]] = times[i];
    };
    std::vector<size_t> worthy = worth_timing(candidates, made);
    if (plans.size() > 1 && plans[worthy.back()].job.engine == Engine::kDirect) {
      race({worthy.back()});
      worthy = worth_timing(candidates, made, seconds.back());
    }
    if (worthy.size() > 1 || (seconds.back() && worthy[0] + 1 < plans.size())) race(worthy);
    return std::ranges::max(seconds) ? choose_by_time(candidates, std::move(seconds))
                                     : estimated_[made];
  }

  Request request_;
  Device device_;
  std::mutex mutex_;
  std::atomic<bool> planned_;
  PerResult<Choice> estimated_;
  PerResult<Timed> timed_;
};

Selection::Selection(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
                     at::MemoryFormat layout)
    : device_(input.device()), plain_(is_plain(input)) {
  const Request request = request_for(settings.precision, settings.algorithm, input);
  Problem problem = make_problem(settings, input, weight);
  // One channel lies alike in both layouts, and is quicker to read by rows. Engines make lines
  // contiguous, whatever layout they get in the end.
  problem.channels_last = problem.rank > 1 && layout != at::MemoryFormat::Contiguous &&
                          std::max(weight.size(0), weight.size(1)) > 1;
  entry_ = Entry::find(problem, request, describe(device_));
  if (entry_->kernels_failed) entry_ = entry_->without_kernels();
}

const Problem& Selection::problem() const { return entry_->problem; }

const Candidates& Selection::candidates() const { return entry_->candidates; }

const Choice& Selection::choice(Role made) const { return entry_->choice(made, device_, plain_); }

const Plan& Selection::plan(Role made) const { return candidates().plans[choice(made).winner]; }

Selection Selection::fall_back(const KernelError& error) const {
  if (!entry_->can_fall_back()) throw error;
  warn_of_fallback(error);
  if (error.lasting) entry_->kernels_failed = true;
  Selection slower = *this;
  slower.entry_ = entry_->without_kernels();
  return slower;
}

void check_settings(std::string_view precision, std::string_view algorithm) {
  checked_request(precision, algorithm);
}

int64_t set_workspace_limit(int64_t bytes) {
  TORCH_CHECK_VALUE(bytes > 0, "the workspace limit must be positive, but got ", bytes);
  return current_limit.exchange(bytes);
}

}  // namespace halfwave

#include "ops/src/conv/selection.h"

#define AT_PER_OPERATOR_HEADERS  // Or the header below includes every operator.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <halfwave/functional.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <tuple>

#include "kernels/core/lru_cache.h"
#include "ops/src/conv/geometry.h"
#include "ops/src/conv/timing.h"
#include "ops/src/engines/cpu/engine.h"
#include "ops/src/fallback.h"
#include "ops/src/gpu.h"

namespace halfwave {
namespace {

std::atomic<int64_t> workspace_limit{Request().workspace_limit};

Request checked_request(std::string_view precision, std::string_view algorithm) {
  try {
    return parse_request(precision, algorithm);
  } catch (const std::invalid_argument& error) {
    C10_THROW_ERROR(ValueError, error.what());
  }
}

Request request_for(const Settings& settings, const at::Tensor& input) {
  const at::Context& flags = at::globalContext();
  Request request = checked_request(settings.precision, settings.algorithm);
  request.workspace_limit = workspace_limit;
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

}  // namespace

// Its own locks let threads plan and time different problems at once.
class Selection::Entry {
 public:
  Entry(const Problem& problem, const Request& request) : problem(problem), request_(request) {}

  void plan(const Device& device) {
    if (planned_) return;
    const std::scoped_lock lock(mutex_);
    if (planned_) return;
    try {
      candidates = find_candidates(problem, request_, device);
    } catch (const std::runtime_error& error) {
      C10_THROW_ERROR(Error, error.what());
    }
    for (const Plan& plan : candidates.plans) jobs.push_back({problem, device, plan});
    for (const Role made : kResults) estimated_[made] = choose_by_estimate(candidates, made);
    planned_ = true;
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

  [[nodiscard]] bool can_fall_back() const { return !request_.engine && !request_.kernels_failed; }

  Problem problem;
  std::atomic<bool> kernels_failed;
  Candidates candidates;
  std::vector<Job> jobs;  // One for each candidate.

 private:
  struct Timed {
    std::mutex mutex;
    std::atomic<bool> done;
    Choice choice;
  };

  // Direct convolution goes first: its time shows which kernels are worth compiling.
  [[nodiscard]] Choice time(Role made, at::Device device) const {
    std::vector<std::optional<double>> seconds(jobs.size());
    const auto race = [&](const std::vector<size_t>& runners) {
      std::vector<Job> rivals;
      rivals.reserve(runners.size());
      for (const size_t i : runners) rivals.push_back(jobs[i]);
      const std::vector<std::optional<double>> times = time_jobs(rivals, made, device);
      for (size_t i = 0; i < runners.size(); ++i) seconds[runners[i]] = times[i];
    };
    std::vector<size_t> worthy = worth_timing(candidates, made);
    if (jobs.size() > 1 && jobs[worthy.back()].plan.engine == Engine::kDirect) {
      race({worthy.back()});
      worthy = worth_timing(candidates, made, seconds.back());
    }
    if (worthy.size() > 1 || (seconds.back() && worthy[0] + 1 < jobs.size())) race(worthy);
    return std::ranges::max(seconds) ? choose_by_time(candidates, std::move(seconds))
                                     : estimated_[made];
  }

  Request request_;
  std::mutex mutex_;
  std::atomic<bool> planned_;
  PerResult<Choice> estimated_;
  PerResult<Timed> timed_;
};

bool is_plain(const at::Tensor& tensor) {
  return (tensor.is_cpu() || tensor.is_cuda()) && !at::isTensorSubclassLike(tensor);
}

Selection::Selection(const Settings& settings, const at::Tensor& input, const at::Tensor& weight,
                     at::MemoryFormat layout)
    : device_(input.device()), plain_(is_plain(input)) {
  constexpr int64_t kCachedProblems = 2048;
  static LruCache<std::tuple<Problem, Request, Device>, Entry> entries(kCachedProblems);
  Request request = request_for(settings, input);
  Problem problem = make_problem(settings, input, weight);
  // One channel lies alike in both layouts, and is quicker to read by rows.
  problem.channels_last =
      layout != at::MemoryFormat::Contiguous && std::max(weight.size(0), weight.size(1)) > 1;
  const Device device = device_.is_cpu() ? describe_cpu() : gpu::describe(device_);
  const auto look_up = [&] {
    return entries.get({problem, request, device}, /*pin=*/false,
                       [&] { return std::make_shared<Entry>(problem, request); });
  };
  entry_ = look_up();
  request.kernels_failed = entry_->kernels_failed;
  if (request.kernels_failed) entry_ = look_up();
  entry_->plan(device);
}

const Problem& Selection::problem() const { return entry_->problem; }

const Candidates& Selection::candidates() const { return entry_->candidates; }

const Choice& Selection::choice(Role made) const { return entry_->choice(made, device_, plain_); }

const Job& Selection::job(Role made) const { return entry_->jobs[choice(made).winner]; }

void Selection::fall_back(const KernelError& error) const {
  if (!entry_->can_fall_back()) throw error;
  warn_of_fallback(error);
  entry_->kernels_failed = true;
}

void check_settings(std::string_view precision, std::string_view algorithm) {
  checked_request(precision, algorithm);
}

int64_t set_workspace_limit(int64_t bytes) {
  TORCH_CHECK_VALUE(bytes > 0, "the workspace limit must be positive, but got ", bytes);
  return workspace_limit.exchange(bytes);
}

}  // namespace halfwave

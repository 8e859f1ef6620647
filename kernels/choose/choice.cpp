#include "kernels/choose/choice.h"

#include <algorithm>
#include <iomanip>
#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>

namespace halfwave {
namespace {

// An FFT must beat direct convolution by more than the error of the estimates, or of the timings.
constexpr double kEstimatedLead = 1.15;
constexpr double kTimedLead = 1.05;
// A near tie goes to `toeplitz`, which takes no longer on data that would need repairs.
constexpr double kRepairRisk = 1.05;
// How much too high an estimate may be. Direct convolution's can be too low by any amount.
constexpr double kFftOdds = 2;
constexpr double kDirectOdds = 4;
// Of the weight's gradient: what is left to do where the same FFT engine makes the input's.
constexpr double kUnshared = 0.65;

class Search {
 public:
  Search(const Problem& problem, const Request& request, const Device& device)
      : problem_(problem), request_(request), device_(device) {}

  [[nodiscard]] Candidates only(Engine engine, std::string_view why_alone) const {
    const Job job = job_of(engine);
    const auto [plan, reason] = make_plan(job);
    if (plan) return {{*plan}, why_alone};
    throw std::runtime_error("algorithm='" + std::string(engine_name(engine)) +
                             "' cannot run this " + problem_.dtype.name() +
                             " convolution at precision '" + job.precision.name() +
                             "': " + std::string(reason));
  }

  [[nodiscard]] Candidates without_direct() const {
    constexpr std::string_view kAlone =
        "no other FFT engine serves this shape, precision and device";
    if (std::vector<Plan> plans = fft_plans(); !plans.empty()) return {std::move(plans), kAlone};
    const Format precision = request_.precision.value_or(kFp32);
    if (precision == kFp32 || precision == kFp64) return only(Engine::kVendor, kAlone);
    return only(Engine::kSimulated,
                "no kernel has this precision for this shape and device, so it is simulated");
  }

  [[nodiscard]] Candidates with_direct() const {
    const Plan direct = make_plan(job_of(Engine::kDirect)).plan.value();
    // This spares small filters the search for tiles.
    if (is_hopeless(direct) || problem_.empty()) {
      return {{direct}, "it is estimated to take little longer than copying the tensors"};
    }
    std::vector<Plan> plans = fft_plans();
    if (const auto toeplitz = make_plan(job_of(Engine::kToeplitz)).plan;
        toeplitz && !request_.kernels_failed) {
      plans.push_back(*toeplitz);
    }
    const size_t too_large = std::erase_if(
        plans, [&](const Plan& plan) { return plan.workspace > request_.workspace_limit; });
    if (plans.empty()) {
      if (const auto in_parts = make_plan_in_parts(direct.job).plan) plans.push_back(*in_parts);
    }
    plans.push_back(direct);
    constexpr int64_t kFirstLayerChannels = 4;
    return {std::move(plans),
            too_large > 0 ? "one item's spectra would not fit in the workspace limit"
                          : "a channel is too large to transform",
            problem_.groups * problem_.group_inputs > kFirstLayerChannels};
  }

  [[nodiscard]] Candidates ordinary() const {
    if (request_.engine) return only(*request_.engine, "this engine was asked for by name");
    return request_.fft_only || request_.precision ? without_direct() : with_direct();
  }

  // A transform of whole tiles lets the future in, so those engines keep only the weight's
  // gradient.
  [[nodiscard]] Candidates causal() const {
    const Engine engine = request_.engine.value_or(device_.gpu ? Engine::kStaged : Engine::kFused);
    const bool long_sums = engine == Engine::kToeplitz && device_.has_tensor_cores() &&
                           problem_.rank == 1 && problem_.depthwise() &&
                           !make_plan(job_of(engine)).plan;
    Candidates found = long_sums ? without_direct() : ordinary();
    std::vector<Plan>& plans = found.plans;
    if (plans.front().job.engine == Engine::kDirect &&
        (request_.engine || is_hopeless(plans.front())))
      return found;
    for (Plan& plan : plans) {
      if (plan.job.engine != Engine::kDirect) plan.makes = {false, false, true};
    }
    const std::optional<Plan> own = make_causal_plan(job_of(engine)).plan;
    if (own) plans.insert(plans.begin(), *own);
    if (!own) found.reason = "no other engine is causal to the bit for this shape";
    // Each pair of channels is a sum of its own, so a dense layer gains only from very long
    // filters.
    if ((!own || !problem_.depthwise()) && plans.back().job.engine != Engine::kDirect) {
      plans.push_back(make_plan(job_of(Engine::kDirect)).plan.value());
      plans.back().makes.taps = false;
    }
    return found;
  }

 private:
  [[nodiscard]] bool is_hopeless(const Plan& direct) const {
    const double slowest =
        std::max({direct.seconds.output, direct.seconds.input, direct.seconds.taps});
    return !request_.timed && slowest <= kEstimatedLead * least_fft_seconds();
  }

  [[nodiscard]] Job job_of(Engine engine) const {
    return make_job(problem_, request_, device_, engine);
  }

  [[nodiscard]] std::vector<Plan> fft_plans() const {
    std::vector<Plan> plans;
    for (const Engine engine : {Engine::kFused, Engine::kStaged, Engine::kVendor}) {
      if (request_.kernels_failed && engine != Engine::kVendor) continue;
      if (const auto plan = make_plan_in_either_layout(job_of(engine)).plan) plans.push_back(*plan);
    }
    return plans;
  }

  // No FFT engine is expected to make any result in less.
  [[nodiscard]] double least_fft_seconds() const {
    constexpr double kLeastTrips = 1.4;  // Times as long as a copy.
    return device_.call_seconds() +
           kLeastTrips * problem_.signal_bytes() / device_.bandwidth() / request_.threads;
  }

  const Problem& problem_;
  const Request& request_;
  const Device& device_;
};

Choice fastest(const Candidates& candidates, Choice choice, double lead) {
  const bool has_toeplitz = std::ranges::any_of(
      candidates.plans, [](const Plan& plan) { return plan.job.engine == Engine::kToeplitz; });
  double best = std::numeric_limits<double>::infinity();
  for (size_t i = 0; i < candidates.plans.size(); ++i) {
    const Plan& plan = candidates.plans[i];
    const double handicap = plan.job.engine == Engine::kDirect ? 1
                            : plan.checked() && has_toeplitz   ? lead * kRepairRisk
                                                               : lead;
    if (const auto seconds = choice.seconds[i]; seconds && *seconds * handicap < best) {
      best = *seconds * handicap;
      choice.winner = i;
    }
  }
  return choice;
}

Choice fastest_alone(const Candidates& candidates, Role made) {
  Choice choice;
  for (const Plan& plan : candidates.plans)
    choice.seconds.push_back(plan.makes[made] ? std::optional(plan.seconds[made]) : std::nullopt);
  return fastest(candidates, std::move(choice), kEstimatedLead);
}

double both_seconds(const Plan& plan) { return plan.seconds.input + kUnshared * plan.seconds.taps; }

// The plan that makes the weight's gradient if it is an FFT's, or else the FFT that is the quickest
// for both gradients, if any.
std::optional<size_t> partner_for_input(const Candidates& candidates, size_t for_taps) {
  const auto shares = [&](size_t i) {
    const Plan& plan = candidates.plans[i];
    return !plan.job.sums_directly() && plan.makes.input && plan.makes.taps;
  };
  if (shares(for_taps)) return for_taps;
  std::optional<size_t> best;
  for (size_t i = 0; i < candidates.plans.size(); ++i) {
    if (shares(i) &&
        (!best || both_seconds(candidates.plans[i]) < both_seconds(candidates.plans[*best])))
      best = i;
  }
  return best;
}

// An FFT engine that makes the weight's gradient has `dy`'s spectrum anyway, so `toeplitz` must
// lead it by more than that. Another FFT engine gives way only in a near tie, and torch's only if
// it is slower: this is also a transposed layer's output.
Choice fastest_for_input(const Candidates& candidates) {
  Choice choice = fastest_alone(candidates, Role::kInput);
  const size_t for_taps = fastest_alone(candidates, Role::kTaps).winner;
  const std::optional<size_t> partner = partner_for_input(candidates, for_taps);
  if (!partner || *partner == choice.winner) return choice;
  const Plan& own = candidates.plans[choice.winner];
  const Plan& other = candidates.plans[*partner];
  const bool gains = kEstimatedLead * both_seconds(other) <
                     own.seconds.input + candidates.plans[for_taps].seconds.taps;
  const double lead = own.job.engine == Engine::kDirect ? 1 : kEstimatedLead;
  const bool ties = *partner == for_taps && other.seconds.input < lead * own.seconds.input;
  if (own.job.engine == Engine::kToeplitz ? gains : ties) {
    choice.winner = *partner;
    choice.shared = true;
  }
  return choice;
}

}  // namespace

Candidates find_candidates(const Problem& problem, const Request& request, const Device& device) {
  const Search search(problem, request, device);
  return causal::is_promised(problem, request) ? search.causal() : search.ordinary();
}

Choice choose_by_estimate(const Candidates& candidates, Role made) {
  if (made == Role::kInput) return fastest_for_input(candidates);
  Choice choice = fastest_alone(candidates, made);
  if (made != Role::kTaps || !candidates.expects_both_gradients) return choice;
  const size_t partner = fastest_for_input(candidates).winner;
  const Plan& plan = candidates.plans[partner];
  const Plan& own = candidates.plans[choice.winner];
  // Beside `toeplitz`, torch's needs the lead: a second engine takes the host long.
  const bool ties = plan.job.engine == Engine::kToeplitz && own.job.engine == Engine::kDirect &&
                    plan.seconds.taps < kEstimatedLead * own.seconds.taps;
  const bool gains = !plan.job.sums_directly() &&
                     kEstimatedLead * kUnshared * plan.seconds.taps < own.seconds.taps;
  if (plan.makes.taps && partner != choice.winner && (ties || gains)) {
    choice.winner = partner;
    choice.shared = true;
  }
  return choice;
}

std::vector<size_t> worth_timing(const Candidates& candidates, Role made,
                                 std::optional<double> direct_seconds) {
  const auto seconds = [&](const Plan& plan) {
    if (!plan.makes[made]) return std::numeric_limits<double>::infinity();
    return plan.job.engine == Engine::kDirect && direct_seconds ? *direct_seconds
                                                                : plan.seconds[made];
  };
  const double least = seconds(*std::ranges::min_element(candidates.plans, {}, seconds));
  std::vector<size_t> worthy;
  for (size_t i = 0; i < candidates.plans.size(); ++i) {
    const Plan& plan = candidates.plans[i];
    const double odds = plan.job.engine == Engine::kDirect ? kDirectOdds : kFftOdds;
    if (seconds(plan) <= odds * least) worthy.push_back(i);
  }
  return worthy;
}

Choice choose_by_time(const Candidates& candidates, std::vector<std::optional<double>> seconds) {
  return fastest(candidates, {.seconds = std::move(seconds), .timed = true}, kTimedLead);
}

std::string describe(const Candidates& candidates, const Choice& choice) {
  const auto has_time = [](std::optional<double> seconds) { return seconds.has_value(); };
  if (!choice.timed && std::ranges::count_if(choice.seconds, has_time) == 1)
    return std::string(candidates.reason);
  std::ostringstream times;
  times.imbue(std::locale::classic());
  bool beaten = false;
  const char* separator = ": ";
  for (size_t i = 0; i < candidates.plans.size(); ++i) {
    const std::optional<double> seconds = choice.seconds[i];
    if (!seconds) continue;
    beaten = beaten || seconds < choice.seconds[choice.winner];
    times << separator << engine_name(candidates.plans[i].job.engine) << ' ' << std::setprecision(3)
          << 1e3 * *seconds << " ms";
    separator = ", ";
  }
  if (choice.shared)
    return "it is estimated to be the fastest where it makes both gradients. For this one alone" +
           times.str();
  const char* const finding = choice.timed ? "was timed" : "is estimated";
  return (beaten ? std::string("no other engine ") + finding + " to be clearly faster"
                 : std::string("it ") + finding + " to be the fastest") +
         times.str();
}

std::string describe(const Plan& plan, Role made) {
  if (plan.job.problem.empty()) return {};
  std::ostringstream text;
  text.imbue(std::locale::classic());
  std::visit([&](const auto& own) { describe(text, plan.job, own, made); }, plan.family);
  if (plan.transposes) text << "\n  layout: it works on contiguous copies";
  return text.str();
}

}  // namespace halfwave

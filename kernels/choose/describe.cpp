// Plans and choices in words.
#include <iomanip>
#include <sstream>

#include "kernels/choose/choice.h"

namespace halfwave {

std::string describe(const Candidates& candidates, const Choice& choice) {
  if (candidates.plans.size() == 1) return std::string(candidates.reason);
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
  return (beaten ? std::string("no FFT engine ") + finding + " to be clearly faster"
                 : std::string("it ") + finding + " to be the fastest") +
         times.str();
}

std::string describe(const Plan& plan, Role made) {
  if (plan.job.problem.empty()) return {};
  std::ostringstream text;
  text.imbue(std::locale::classic());
  std::visit([&](const auto& own) { describe(text, plan.job, own, made); }, plan.family);
  return text.str();
}

}  // namespace halfwave

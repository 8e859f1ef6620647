// What each engine offers for a problem: a plan with its estimated times, or a reason against it.
#pragma once

#include "kernels/choose/plan.h"

namespace halfwave {

struct Task {
  const Problem& problem;
  const Request& request;
  const Device& device;
};

struct Candidate {
  Plan plan;                // With a reason against it, it has only the engine and the precision.
  std::string_view reason;  // Why the engine cannot serve, or nothing if it can.
};

Candidate make_candidate(Engine engine, const Task& task);

}  // namespace halfwave

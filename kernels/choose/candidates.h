// What each engine offers for a problem: a plan with its estimated times, or an obstacle.
#pragma once

#include "kernels/choose/plan.h"

namespace halfwave {

struct Task {
  const Problem& problem;
  const Request& request;
  const Device& device;
};

struct Offer {
  Plan plan;                  // With an obstacle, it has only the engine and the precision.
  std::string_view obstacle;  // Why the engine cannot serve, or nothing if it can.
};

Offer make_offer(Engine engine, const Task& task);

}  // namespace halfwave

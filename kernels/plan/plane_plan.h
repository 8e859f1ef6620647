// Plans the fused kernel for depthwise planes: its shape, its teams and its grid.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "kernels/plan/plan.h"
#include "kernels/plan/plane_shape.h"

namespace halfwave {

inline constexpr int kMaxPlaneSide = 64;

// All that a compiled kernel depends on. Problems of one size class give equal values.
struct PlaneKernel {
  PlaneShape shape;
  // Down and across. With zero padding, `size` and `after` are those of the class's largest plane.
  std::array<Axis, 2> axes;

  // The numbers that initialise `shape`, in the order of its fields.
  [[nodiscard]] std::array<int, 27> shape_fields() const;

  std::strong_ordering operator<=>(const PlaneKernel& other) const {
    return std::pair(shape_fields(), axes) <=> std::pair(other.shape_fields(), other.axes);
  }
};

struct PlaneLaunch {
  PlaneKernel kernel;
  int slices = 1;
  int64_t blocks = 0;
};

// Why the plane kernel cannot serve the problem, or nothing if it can.
std::string_view plane_obstacle(const Problem& problem, Format precision, const Device& device);

// `alignment` is the bytes, up to 16, to which every row of every plane is aligned.
PlaneLaunch plan_plane(const Problem& problem, const Plan& plan, PlanePass pass,
                       const Device& device, int alignment = 16);

}  // namespace halfwave

// The overlap-save tiles that make one result, as tensors.
#pragma once

#include "ops/src/engines/engine.h"

namespace halfwave {

// Whether every axis is whole, at the same FFT size for all three results.
bool is_uncut(const Plan& plan);

// Tiles are numbered with the last axis fastest.
struct TileRange {
  int64_t first;
  int64_t count;
};

class Tiles {
 public:
  // A plan with no tilings has one tile, which is the whole problem.
  Tiles(const Job& job, Role result);

  [[nodiscard]] const Problem& whole() const { return whole_; }
  // Each tile of each item is an item of this job, whose plan has no tilings.
  [[nodiscard]] const Job& job() const { return job_; }
  [[nodiscard]] const Tiling& tiling() const { return tiling_; }
  [[nodiscard]] TileRange all() const { return {0, tiling_.count()}; }

  // Whether a cut axis has padding that repeats samples. Windows of the input and of its gradient
  // then lie on the tensor that `padded` gives, and that `folded` takes.
  [[nodiscard]] bool pads() const { return folds_gradient(whole_, tiling_); }
  [[nodiscard]] at::Tensor padded(at::Tensor input) const;
  [[nodiscard]] at::Tensor folded(at::Tensor gradient) const;
  [[nodiscard]] int64_t length(int axis, Role role) const;

  // From [items, channels, ...] to [tiles * items, channels, ...], and back.
  [[nodiscard]] at::Tensor cut(const at::Tensor& planes, Role role, TileRange range) const;
  void paste(const at::Tensor& windows, Role role, TileRange range, const at::Tensor& planes) const;

  // The samples of a tile on one axis, repeats included, that are not zeros from outside.
  [[nodiscard]] int64_t live_samples(int axis, Role role, int tile) const;

 private:
  struct Overlap {
    int64_t in_window;
    int64_t in_tensor;
    int64_t count;
  };

  [[nodiscard]] bool pads(int axis) const;
  [[nodiscard]] Overlap overlap(int axis, Role role, int tile) const;
  // Visits two views of the samples that each window shares with the tensor.
  template <class Visit>
  void for_each_overlap(const at::Tensor& windows, const at::Tensor& planes, Role role,
                        TileRange range, Visit visit) const;

  Problem whole_;
  Tiling tiling_;
  Job job_;
};

// The simulated engine for a plan with tilings: cuts windows, convolves them, pastes the results.
at::Tensor tiled_forward(const Job& job, const ForwardTensors& tensors);
GradientList tiled_backward(const Job& job, const BackwardTensors& tensors, GradientMask mask);

}  // namespace halfwave

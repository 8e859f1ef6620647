#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "training/adamw.h"
#include "training/batches.h"
#include "training/device.h"
#include "training/recipe.h"
#include "training/treated_model.h"

namespace halfwave::training {

/// Means over an epoch's batches, each taken before its step.
struct EpochResult {
  double loss = 0;
  double accuracy = 0;
};

/// The training loop. An epoch depends only on the seed, its number and state(), so a run can be
/// stopped between epochs and resumed to the same bits.
class Trainer {
 public:
  /// `examples` must be on the lane's device. A lane serves one trainer at a time.
  Trainer(Examples examples, const models::Task& task, Recipe recipe, const Treatment& treatment,
          uint32_t seed, Lane& lane);

  /// Calls `on_step` with the number of steps done so far in this epoch.
  EpochResult train_epoch(int64_t epoch, const std::function<void(int64_t)>& on_step = {});

  /// The parts of train_epoch, for those who time steps. `step` does not wait for the device.
  void begin_epoch(int64_t epoch);
  void step(int64_t index);
  /// The work of the latest step again, never as a graph.
  void descend();

  /// Call this after the last epoch. In a short run, batch normalisation's running statistics lag
  /// far behind the weights, so they are measured again on that epoch's batches.
  void settle_statistics();

  [[nodiscard]] int64_t steps_per_epoch() const { return examples_.count() / recipe_.batch_size; }
  [[nodiscard]] TreatedModel& treated() { return treated_; }

  /// Measured on the first few training images.
  std::vector<LayerError> convolution_errors();

  [[nodiscard]] std::vector<float> state() const;
  void restore(const std::vector<float>& state);

 private:
  [[nodiscard]] std::vector<at::Tensor> state_tensors() const;

  Examples examples_;
  Recipe recipe_;
  uint32_t seed_;
  Lane& lane_;
  TreatedModel treated_;
  AdamW optimizer_;
  at::Tensor epoch_plan_;
  at::Tensor epoch_rates_;
  // The step's inputs and outputs, which keep their addresses for a graph's sake.
  at::Tensor step_plan_;
  at::Tensor step_rates_;
  at::Tensor loss_sum_;
  at::Tensor right_count_;
  std::function<void()> repeat_step_;
};

}  // namespace halfwave::training

// Images that stay on the device, and batches cut from them there.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

#include "training/data/data_set.h"

namespace halfwave::training {

struct Examples {
  at::Tensor images;  ///< [count, channels, height, width], in bytes
  at::Tensor labels;  ///< [count], in int64

  [[nodiscard]] int64_t count() const { return labels.size(0); }
  /// Up to `count` examples from `start` on, as views.
  [[nodiscard]] Examples slice(int64_t start, int64_t count) const;
  [[nodiscard]] Examples select(const at::Tensor& indices) const;
  /// Up to `most` examples in a random order that is the same on every call. For the CPU.
  [[nodiscard]] Examples sample(int64_t most) const;
  [[nodiscard]] Examples to(at::Device device) const;
};

/// A copy, on the CPU.
Examples to_examples(const LabelledImages& images);

/// The batches of an epoch as [step, 4, batch] on the CPU: each image's index, its shifts down and
/// across, and whether to mirror it. Images that do not fill a last batch sit this epoch out.
at::Tensor plan_epoch(int64_t count, int64_t batch_size, uint64_t seed);

/// Cuts out one step of such a plan, without waiting for the device.
Examples cut_batch(const Examples& examples, const at::Tensor& step_plan, bool augment);

/// Bytes to fp32 values from -1 to 3, which gives typical images about unit variance.
at::Tensor to_input(const at::Tensor& images);

}  // namespace halfwave::training

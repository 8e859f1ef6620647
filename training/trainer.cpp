#include "training/trainer.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <utility>

namespace halfwave::training {
namespace {

constexpr int64_t kProbeImages = 32;
constexpr int64_t kStepsToSettle = 100;

}  // namespace

Trainer::Trainer(Examples examples, const models::Task& task, Recipe recipe,
                 const Treatment& treatment, uint32_t seed, Lane& lane)
    : examples_(std::move(examples)),
      recipe_(std::move(recipe)),
      seed_(seed),
      lane_(lane),
      treated_(recipe_.model, task, treatment, seed, lane.device()),
      optimizer_(treated_.parameters(), recipe_.weight_decay) {
  recipe_.batch_size = std::min(recipe_.batch_size, examples_.count());
  const at::TensorOptions floats(lane.device());
  step_plan_ = at::zeros({4, recipe_.batch_size}, floats.dtype(at::kLong));
  step_rates_ = at::zeros({3}, floats);
  loss_sum_ = at::zeros({}, floats);
  right_count_ = at::zeros({}, floats.dtype(at::kLong));
}

EpochResult Trainer::train_epoch(int64_t epoch, const std::function<void(int64_t)>& on_step) {
  begin_epoch(epoch);
  for (int64_t index = 0; index < steps_per_epoch(); ++index) {
    step(index);
    if (on_step) on_step(index + 1);
  }
  const auto steps = static_cast<double>(steps_per_epoch());
  return {.loss = loss_sum_.item<double>() / steps,
          .accuracy =
              100 * right_count_.item<double>() / steps / static_cast<double>(recipe_.batch_size)};
}

void Trainer::begin_epoch(int64_t epoch) {
  const int64_t steps = steps_per_epoch();
  std::vector<float> rates;
  for (int64_t step = epoch * steps; step < (epoch + 1) * steps; ++step) {
    const double rate = recipe_.learning_rate * schedule(step, recipe_.epochs * steps);
    std::ranges::copy(AdamW::rates(rate, step), std::back_inserter(rates));
  }
  epoch_rates_ = at::tensor(rates).view({steps, -1}).to(lane_.device());
  epoch_plan_ =
      plan_epoch(examples_.count(), recipe_.batch_size, derive_seed(seed_, Chance::kOrder, epoch))
          .to(lane_.device());
  treated_.generator().set_current_seed(derive_seed(seed_, Chance::kNoise, epoch));
  treated_.match_noise(examples_.slice(0, kProbeImages));
  loss_sum_.zero_();
  right_count_.zero_();
}

void Trainer::step(int64_t index) {
  step_plan_.copy_(epoch_plan_[index]);
  step_rates_.copy_(epoch_rates_[index]);
  if (repeat_step_) {
    repeat_step_();
  } else {
    repeat_step_ = lane_.run_and_record([this] { descend(); }, treated_.generator());
  }
}

void Trainer::descend() {
  const Examples batch = cut_batch(examples_, step_plan_, recipe_.augment);
  const at::Tensor logits = treated_.forward(batch.images);
  const at::Tensor loss = cross_entropy(logits, batch.labels, recipe_.label_smoothing);
  optimizer_.step(loss, step_rates_);
  loss_sum_ += loss.detach();
  right_count_ += (logits.detach().argmax(1) == batch.labels).sum();
}

void Trainer::settle_statistics() {
  if (recipe_.epochs * steps_per_epoch() >= kStepsToSettle) return;
  std::vector<at::Tensor> batches;
  for (const at::Tensor& step_plan : epoch_plan_.unbind()) {
    batches.push_back(cut_batch(examples_, step_plan, recipe_.augment).images);
  }
  treated_.refit_statistics(batches);
}

std::vector<LayerError> Trainer::convolution_errors() {
  return treated_.convolution_errors(examples_.slice(0, kProbeImages));
}

std::vector<at::Tensor> Trainer::state_tensors() const {
  std::vector<at::Tensor> tensors = optimizer_.state();
  for (const at::Tensor& buffer : treated_.running_statistics()) tensors.push_back(buffer.view(-1));
  return tensors;
}

std::vector<float> Trainer::state() const {
  const at::Tensor values = at::cat(state_tensors()).cpu();
  return {values.data_ptr<float>(), values.data_ptr<float>() + values.numel()};
}

void Trainer::restore(const std::vector<float>& state) {
  const std::vector<at::Tensor> tensors = state_tensors();
  std::vector<int64_t> sizes;
  sizes.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) sizes.push_back(tensor.numel());
  const std::vector<at::Tensor> parts = at::tensor(state).split_with_sizes(sizes);
  for (size_t i = 0; i < tensors.size(); ++i) tensors[i].copy_(parts[i]);
}

}  // namespace halfwave::training

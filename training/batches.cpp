#include "training/batches.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randperm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>

#include <algorithm>

#include "training/recipe.h"

namespace halfwave::training {
namespace {

constexpr int64_t kMaxShift = 2;

at::Tensor to_tensor(const std::vector<uint8_t>& bytes) {
  at::Tensor tensor = at::empty({std::ssize(bytes)}, at::kByte);
  std::ranges::copy(bytes, tensor.data_ptr<uint8_t>());
  return tensor;
}

at::Tensor shift_and_mirror(const at::Tensor& images, const at::Tensor& step_plan) {
  const int64_t height = images.size(2);
  const int64_t width = images.size(3);
  const auto each_image = [&](int64_t row) { return step_plan[row].view({-1, 1, 1, 1}); };
  const at::Tensor down = at::arange(height, step_plan.options()).unsqueeze(1);
  const at::Tensor across = at::arange(width, step_plan.options());
  const at::Tensor rows = down + each_image(1);
  const at::Tensor columns =
      at::where(each_image(3) == 1, width - 1 - across, across) + each_image(2);

  const at::Tensor padded =
      at::constant_pad_nd(images, {kMaxShift, kMaxShift, kMaxShift, kMaxShift});
  return padded.gather(2, rows.expand({-1, images.size(1), height, padded.size(3)}))
      .gather(3, columns.expand_as(images));
}

}  // namespace

Examples Examples::slice(int64_t start, int64_t count) const {
  return {images.slice(0, start, start + count), labels.slice(0, start, start + count)};
}

Examples Examples::select(const at::Tensor& indices) const {
  return {images.index_select(0, indices), labels.index_select(0, indices)};
}

Examples Examples::sample(int64_t most) const {
  const at::Generator generator = at::detail::createCPUGenerator(derive_seed(0, Chance::kSubset));
  return select(at::randperm(count(), generator, at::kLong).slice(0, 0, most));
}

Examples Examples::to(at::Device device) const { return {images.to(device), labels.to(device)}; }

Examples to_examples(const LabelledImages& images) {
  return {to_tensor(images.pixels).view({-1, images.channels, images.height, images.width}),
          to_tensor(images.labels).to(at::kLong)};
}

at::Tensor plan_epoch(int64_t count, int64_t batch_size, uint64_t seed) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  const int64_t steps = count / batch_size;
  const auto choose = [&](int64_t choices) {
    return at::randint(choices, {steps, batch_size}, generator, at::kLong);
  };
  const at::Tensor order = at::randperm(count, generator, at::kLong);
  return at::stack({order.narrow(0, 0, steps * batch_size).view({steps, batch_size}),
                    choose(2 * kMaxShift + 1), choose(2 * kMaxShift + 1), choose(2)},
                   1);
}

Examples cut_batch(const Examples& examples, const at::Tensor& step_plan, bool augment) {
  Examples batch = examples.select(step_plan[0]);
  if (augment) batch.images = shift_and_mirror(batch.images, step_plan);
  return batch;
}

at::Tensor to_input(const at::Tensor& images) {
  return images.to(at::kFloat).mul_(4.0 / 255).sub_(1);
}

}  // namespace halfwave::training

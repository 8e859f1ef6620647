#include "training/study/study_data.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>
#include <ATen/ops/randperm.h>
#include <ATen/ops/replication_pad2d.h>

#include <cmath>

namespace halfwave::training {
namespace {

at::Generator fixed_generator(Chance use) {
  return at::detail::createCPUGenerator(derive_seed(0, use));
}

at::Tensor to_bytes(const at::Tensor& values) {
  return values.round().clamp_(0, 255).to(at::kByte);
}

}  // namespace

StudyData prepare_study_data(const DataSet& data, const Protocol& protocol, at::Device device) {
  const Examples test = to_examples(data.test).sample(protocol.test_images);
  StudyData study_data{.task = data.task,
                       .train = {},
                       .test = test.to(device),
                       .noisy_test = Examples{add_pixel_noise(test.images), test.labels}.to(device),
                       .blurred_test = Examples{blur(test.images), test.labels}.to(device)};
  const Examples train = to_examples(data.train);
  for (const Setting& setting : all_settings(protocol)) {
    Examples chosen = train.sample(setting.images);
    chosen.labels = scramble_labels(chosen.labels, setting.scrambled, data.task.classes);
    study_data.train[setting.name] = chosen.to(device);
  }
  return study_data;
}

at::Tensor scramble_labels(const at::Tensor& labels, double share, int64_t classes) {
  const at::Generator generator = fixed_generator(Chance::kLabels);
  const int64_t count = labels.size(0);
  const at::Tensor is_chosen =
      at::randperm(count, generator, at::kLong) < std::lround(share * static_cast<double>(count));
  const at::Tensor offsets = at::randint(1, classes, {count}, generator, at::kLong);
  return (labels + is_chosen * offsets) % classes;
}

at::Tensor add_pixel_noise(const at::Tensor& images) {
  return to_bytes(images + 25.5 * at::randn(images.sizes(), fixed_generator(Chance::kCorruption)));
}

at::Tensor blur(const at::Tensor& images) {
  at::Tensor values = at::replication_pad2d(images.to(at::kFloat), {1, 1, 1, 1});
  for (const int64_t axis : {2, 3}) {
    const auto from = [&](int64_t start) { return values.narrow(axis, start, images.size(axis)); };
    values = (from(0) + 2 * from(1) + from(2)) / 4;
  }
  return to_bytes(values);
}

}  // namespace halfwave::training

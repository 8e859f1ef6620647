#include "training/trainer.h"

#include <torch/optim/adamw.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "tests/training/fixtures.h"
#include "training/study/protocol.h"

namespace halfwave::training::testing {
namespace {

Trainer toy_trainer(const std::string& model, const Treatment& treatment, uint32_t seed,
                    Lane& lane) {
  Recipe recipe = default_recipe(model);
  recipe.epochs = 5;
  recipe.batch_size = 12;
  return {to_examples(toy_images(72, 1)).to(lane.device()),
          {1, 12, 12, 3},
          recipe,
          treatment,
          seed,
          lane};
}

std::vector<float> state_after_two_epochs(const std::string& model, const Treatment& treatment,
                                          uint32_t seed, Lane& lane) {
  Trainer trainer = toy_trainer(model, treatment, seed, lane);
  trainer.train_epoch(0);
  trainer.train_epoch(1);
  return trainer.state();
}

}  // namespace

TEST_CASE("AdamW follows torch's", "[trainer]") {
  at::manual_seed(1);
  const std::vector ours{at::randn({4, 3}).requires_grad_(), at::randn({3}).requires_grad_()};
  const std::vector theirs{ours[0].detach().clone().requires_grad_(),
                           ours[1].detach().clone().requires_grad_()};
  const auto loss = [](const auto& weights) { return (weights[0] * weights[1]).sin().sum(); };
  const auto options = torch::optim::AdamWOptions(0.05).betas({0.9, 0.99});
  torch::optim::AdamW decayed({theirs[0]}, torch::optim::AdamWOptions(options).weight_decay(0.3));
  torch::optim::AdamW undecayed({theirs[1]}, torch::optim::AdamWOptions(options).weight_decay(0));
  AdamW optimizer(ours, 0.3);
  for (int64_t step = 0; step < 10; ++step) {
    optimizer.step(loss(ours), at::tensor(c10::ArrayRef<float>(AdamW::rates(0.05, step))));
    loss(theirs).backward();
    for (torch::optim::AdamW* reference : {&decayed, &undecayed}) {
      reference->step();
      reference->zero_grad();
    }
  }
  for (int i = 0; i < 2; ++i) CHECK(ours[i].allclose(theirs[i], 1e-5, 1e-6));
}

TEST_CASE("The learning rate rises to its peak and ends near zero", "[trainer]") {
  CHECK(schedule(0, 1000) < 0.01);
  CHECK(schedule(150, 1000) > 0.99);
  CHECK(schedule(999, 1000) < 1e-5);
  CHECK(schedule(0, 1) > 0.5);
}

TEST_CASE("Every model learns through fp16 convolution", "[trainer]") {
  const std::string model = GENERATE(from_range(models::model_names()));
  CAPTURE(model);
  Lane lane(open_device("auto"), false);
  if (model == "replk" && lane.device().is_cpu()) SKIP("no GPU, and its simulation takes minutes");
  Trainer trainer = toy_trainer(model, {.convolution = {"fp16", "fft"}}, 0, lane);
  for (int64_t epoch = 0; epoch < 5; ++epoch) trainer.train_epoch(epoch);
  const Examples test = to_examples(toy_images(60, 2)).to(lane.device());
  CHECK(trainer.treated().evaluate(test, Arithmetic::kAsTrained).accuracy > 90);
}

TEST_CASE("Long convolutions are measured and disturbed like the others", "[trainer]") {
  Lane lane(open_device("cpu"), false);
  Trainer trainer = toy_trainer("long-conv", {.convolution = {"fp32", "fft"}}, 0, lane);
  const std::vector<LayerError> errors = trainer.convolution_errors();
  CHECK(errors.size() == 4);
  CHECK((worst_output_error(errors) > 0 && worst_output_error(errors) < 2e-6));

  // The first runs long_conv, and the second the convolution on which errors are measured.
  const Examples test = to_examples(toy_images(6, 2));
  const double treated = trainer.treated().evaluate(test, Arithmetic::kAsTrained).nll;
  CHECK(std::abs(trainer.treated().evaluate(test, Arithmetic::kFp32).nll / treated - 1) < 1e-5);

  const auto logits = [&](const Treatment& treatment) {
    return TreatedModel("long-conv", {1, 12, 12, 3}, treatment, 0, at::kCPU).forward(test.images);
  };
  TreatedModel noisy("long-conv", {1, 12, 12, 3}, {.noise_format = "e4m3"}, 0, at::kCPU);
  noisy.match_noise(test);
  const auto change = ((noisy.forward(test.images) - logits({})).norm() / logits({}).norm());
  CHECK((change.item<double>() > 1e-4 && change.item<double>() < 0.5));
}

TEST_CASE("Arms start from the same weights, and seeds do not", "[trainer]") {
  Lane lane(open_device("cpu"), false);
  const std::vector<float> start = toy_trainer("depthwise-small", {}, 4, lane).state();
  for (const Arm& arm : all_arms()) {
    CHECK((toy_trainer("depthwise-small", arm.treatment, 4, lane).state() == start));
  }
  CHECK((toy_trainer("depthwise-small", {}, 5, lane).state() != start));
}

TEST_CASE("Drawing noise does not disturb the order of the data", "[trainer]") {
  Lane lane(open_device("cpu"), false);
  const auto trained = [&](const Treatment& treatment) {
    return state_after_two_epochs("depthwise-small", treatment, 0, lane);
  };
  // This rate draws a mask for each step, but drops nothing.
  CHECK((trained({.dropout = 1e-30}) == trained({})));
  CHECK((trained({.dropout = 0.5}) != trained({})));
  CHECK((trained({.noise_format = "e4m3"}) != trained({})));
}

TEST_CASE("A run gives the same bits when measured, stopped and restored", "[trainer]") {
  const Treatment treatment = GENERATE(Treatment{.convolution = {"fp16", "fft"}},
                                       Treatment{.noise_format = "e4m3", .dropout = 0.5});
  Lane lane(open_device("auto"), true);
  const std::vector<float> whole = state_after_two_epochs("depthwise-small", treatment, 0, lane);

  Trainer before = toy_trainer("depthwise-small", treatment, 0, lane);
  before.train_epoch(0);
  before.convolution_errors();
  before.treated().evaluate(to_examples(toy_images(6, 2)).to(lane.device()),
                            Arithmetic::kAsTrained);
  Trainer after = toy_trainer("depthwise-small", treatment, 0, lane);
  after.restore(before.state());
  after.train_epoch(1);
  CHECK((after.state() == whole));
}

TEST_CASE("Every model's state is restored whole", "[trainer]") {
  const std::string model = GENERATE(from_range(models::model_names()));
  CAPTURE(model);
  Lane lane(open_device("cpu"), false);
  const std::vector<float> state = toy_trainer(model, {}, 0, lane).state();
  Trainer other = toy_trainer(model, {}, 1, lane);
  REQUIRE((other.state() != state));
  other.restore(state);
  CHECK((other.state() == state));
}

TEST_CASE("On a GPU, every model gives the same bits eagerly and as a graph", "[trainer][gpu]") {
  const at::Device device = open_device("auto");
  if (!device.is_cuda()) SKIP("no GPU");
  const std::string model = GENERATE(from_range(models::model_names()));
  const Treatment treatment = GENERATE(Treatment{}, Treatment{.convolution = {"fp16", "fft"}});
  CAPTURE(model, treatment.convolution.precision);
  const auto trained = [&](bool use_graphs) {
    Lane lane(device, use_graphs);
    return state_after_two_epochs(model, treatment, 0, lane);
  };
  const std::vector<float> eager = trained(false);
  CHECK((trained(false) == eager));
  CHECK((trained(true) == eager));
}

}  // namespace halfwave::training::testing

// torch has a CHECK macro too, so Catch2 must come after it.
#include "models/network.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

namespace halfwave::models::testing {

TEST_CASE("Every model takes any size of image, and every weight gets a gradient", "[models]") {
  const std::string name = GENERATE(from_range(model_names()));
  const Task task = GENERATE(Task{3, 15, 18, 7}, Task{1, 4, 4, 2});
  CAPTURE(name, task.height);
  Network network = make_network(name, task, {"fp32", "fft"}, 1);
  const at::Tensor logits = network(at::randn({3, task.channels, task.height, task.width}));
  CHECK(logits.sizes().vec() == std::vector<int64_t>{3, task.classes});
  logits.square().sum().backward();
  for (const auto& parameter : network->named_parameters()) {
    CAPTURE(parameter.key());
    CHECK(parameter->grad().count_nonzero().item<int64_t>() > 0);
  }
}

TEST_CASE("A model's settings change its rounding and not its weights", "[models]") {
  const std::string name = GENERATE(from_range(model_names()));
  CAPTURE(name);
  const auto logits = [&](const ConvSettings& settings, uint64_t seed) {
    Network network = make_network(name, {}, settings, seed);
    at::manual_seed(0);
    return network(at::randn({8, 1, 28, 28}));
  };
  const at::Tensor direct = logits({"fp32", "direct"}, 1);
  const auto distance = [&](const at::Tensor& other) {
    return ((other - direct).norm() / direct.norm()).item<double>();
  };
  const double fp32 = distance(logits({"fp32", "fft"}, 1));
  const double bf16 = distance(logits({"bf16", "fft"}, 1));
  CHECK(fp32 < 1e-5);
  CHECK((bf16 > 2e-5 && bf16 < 3e-2));
  CHECK(distance(logits({"fp32", "direct"}, 2)) > 0.5);
}

TEST_CASE("The Halfwave layers inside residual blocks are listed", "[models]") {
  std::vector<int64_t> kernels;
  for (const auto& layer : depthwise_large({}, {})->convolutions()) {
    kernels.push_back(layer->weight.size(2));
  }
  CHECK(kernels == std::vector<int64_t>{13, 13, 7, 7, 7});
  CHECK_THROWS_AS(make_network("resnet", {}, {}, 0), std::invalid_argument);
}

}  // namespace halfwave::models::testing

#include "training/scoring.h"

#include <ATen/ATen.h>
#include <halfwave/functional.h>
#include <torch/csrc/autograd/autograd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>
#include <numeric>

#include "training/device.h"
#include "training/noise.h"
#include "training/study/costs.h"

namespace halfwave::training::testing {

using Catch::Matchers::WithinAbs;
using Catch::Matchers::WithinRel;

TEST_CASE("Scores match a worked example", "[scoring]") {
  at::Tensor logits = at::tensor({0.9, 0.1, 0.9, 0.1, 0.3, 0.7, 0.3, 0.7}).view({4, 2}).log();
  const at::Tensor labels = at::tensor({0L, 1L, 1L, 1L});
  const Scores scores = score(logits, labels);
  CHECK(scores.accuracy == 75);
  CHECK_THAT(scores.nll, WithinRel(-std::log(0.9 * 0.1 * 0.7 * 0.7) / 4, 1e-12));
  // One bin is 40 points too sure, and the other 30 points too unsure.
  CHECK_THAT(scores.calibration_error, WithinRel(35, 1e-12));

  logits[0][0] = std::nan("");
  CHECK(score(logits, labels).accuracy == 50);
  CHECK(std::isnan(score(logits, labels).nll));
}

TEST_CASE("The loss is torch's cross-entropy", "[scoring]") {
  at::manual_seed(1);
  const at::Tensor logits = at::randn({6, 5});
  const at::Tensor labels = at::randint(5, {6}, at::kLong);
  CHECK(cross_entropy(logits, labels, 0.1)
            .allclose(at::cross_entropy_loss(logits, labels, {}, at::Reduction::Mean, -100, 0.1)));
}

TEST_CASE("A layer's error is measured against float64", "[scoring]") {
  at::manual_seed(1);
  const LayerSample sample{at::randn({4, 3, 10, 10}), at::randn({3, 1, 5, 5}),
                           at::randn({4, 3, 6, 6}),
                           ConvFuncOptions().groups(3).precision("bf16").algorithm("fft")};
  const at::Tensor exact = at::conv2d(sample.input.to(at::kDouble), sample.weight.to(at::kDouble),
                                      {}, at::IntArrayRef{1}, at::IntArrayRef{0}, 1, 3);
  const at::Tensor actual = halfwave::conv2d(sample.input, sample.weight, sample.options);

  const LayerError error = measure_error(sample, false);
  CHECK(error.engine == "simulated");
  CHECK_THAT(error.output,
             WithinRel(((actual - exact).norm() / exact.norm()).item<double>(), 1e-6));
  for (const double size : {error.grad_input, error.grad_weight})
    CHECK((size > 1e-3 && size < 1e-2));
  CHECK(std::reduce(error.histogram.begin(), error.histogram.end()) == exact.numel());
  const auto fullest = std::ranges::max_element(error.histogram) - error.histogram.begin();
  CHECK_THAT(LayerError::kLowestLog10 + LayerError::kBinWidth * (fullest + 0.5),
             WithinAbs(std::log10(error.output), 0.3));
}

TEST_CASE("Noise has the sizes asked for, on the output and both gradients", "[noise]") {
  at::manual_seed(1);
  const at::Tensor input = at::randn({4, 64, 10, 10}).requires_grad_();
  const at::Tensor weight = at::randn({64, 1, 7, 7}).requires_grad_();
  const at::Tensor grad_output = at::randn({4, 64, 10, 10});
  const auto options = ConvFuncOptions().groups(64).padding(3);
  const auto with_gradients = [&](const at::Tensor& output) {
    auto all = torch::autograd::grad({output}, {input, weight}, {grad_output});
    all.insert(all.begin(), output);
    return all;
  };
  const at::Tensor levels = at::tensor({0.1F, 0.02F, 0.3F});
  const auto clean = with_gradients(halfwave::conv2d(input, weight, options));
  const auto noisy =
      with_gradients(noisy_conv(input, weight, options, levels, make_generator(at::kCPU)));
  for (int i = 0; i < 3; ++i) {
    CHECK_THAT(((noisy[i] - clean[i]).norm() / clean[i].norm()).item<double>(),
               WithinRel(levels[i].item<double>(), 0.05));
  }
}

TEST_CASE("Dropout drops its share and keeps the mean", "[noise]") {
  const at::Tensor kept = drop_out(at::ones({100, 100}), 0.25, make_generator(at::kCPU));
  CHECK_THAT(kept.count_nonzero().item<double>(), WithinRel(7500, 0.02));
  CHECK_THAT(kept.mean().item<double>(), WithinRel(1, 0.02));
}

TEST_CASE("Peak memory counts what is held at one time", "[study]") {
  const int64_t peak = peak_bytes(open_device("auto"), [device = open_device("auto")] {
    for (int round = 0; round < 3; ++round) {
      const at::Tensor first = at::empty({100'000}, device);
      const at::Tensor second = at::empty({150'000}, device);
    }
  });
  CHECK_THAT(peak, WithinRel(1e6, 0.02));
}

}  // namespace halfwave::training::testing

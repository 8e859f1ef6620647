#include "training/batches.h"

#include <ATen/ATen.h>
#include <catch2/catch_test_macros.hpp>

#include "training/study/study_data.h"

namespace halfwave::training::testing {

TEST_CASE("An epoch's plan takes no image twice and follows its seed", "[batches]") {
  const at::Tensor plan = plan_epoch(103, 10, 1);
  REQUIRE(plan.sizes().vec() == std::vector<int64_t>{10, 4, 10});
  CHECK(plan.select(1, 0).flatten().bincount().max().item<int64_t>() == 1);
  CHECK(plan.equal(plan_epoch(103, 10, 1)));
  CHECK(!plan.equal(plan_epoch(103, 10, 2)));
}

TEST_CASE("Augmentation shifts and mirrors each image by its own plan", "[batches]") {
  const Examples examples{at::arange(1, 1 + 3 * 2 * 5 * 6).to(at::kByte).view({3, 2, 5, 6}),
                          at::tensor({7L, 8L, 9L})};
  // Image 2 stays, image 0 is mirrored, and image 1 moves down by 2 and left by 1.
  const at::Tensor plan = at::tensor({2L, 0L, 1L, 2L, 2L, 0L, 2L, 2L, 3L, 0L, 1L, 0L}).view({4, 3});
  const Examples batch = cut_batch(examples, plan, true);
  CHECK(batch.labels.equal(at::tensor({9L, 7L, 8L})));
  CHECK(batch.images[0].equal(examples.images[2]));
  CHECK(batch.images[1].equal(examples.images[0].flip(2)));
  CHECK(batch.images[2].equal(at::constant_pad_nd(examples.images[1], {-1, 1, 2, -2})));
  CHECK(cut_batch(examples, plan, false).images[1].equal(examples.images[0]));
}

TEST_CASE("Scrambling makes exactly its share of the labels wrong", "[study]") {
  const at::Tensor labels = at::arange(1000) % 10;
  const at::Tensor scrambled = scramble_labels(labels, 0.2, 10);
  CHECK((scrambled != labels).sum().item<int64_t>() == 200);
  CHECK(scrambled.bincount().size(0) == 10);
  CHECK(scramble_labels(labels, 0, 10).equal(labels));
}

TEST_CASE("The corruptions have their stated sizes", "[study]") {
  at::Tensor dot = at::zeros({1, 1, 3, 3}, at::kByte);
  dot[0][0][1][1] = 160;
  CHECK(blur(dot).flatten().equal(at::tensor({10, 20, 10, 20, 40, 20, 10, 20, 10}).to(at::kByte)));

  const at::Tensor grey = at::full({100, 1, 10, 10}, 128, at::kByte);
  CHECK(blur(grey).equal(grey));
  CHECK(std::abs(add_pixel_noise(grey).to(at::kDouble).std().item<double>() - 25.5) < 0.6);
}

}  // namespace halfwave::training::testing

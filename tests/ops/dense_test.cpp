// Dense and grouped layers on the staged engine, and on its simulation.
#include <limits>

#include "tests/ops/layers.h"

namespace halfwave::test {
namespace {

#define DENSE_ENGINES CpuSimulated, GpuStaged

class WorkspaceLimit {
 public:
  explicit WorkspaceLimit(int64_t bytes) : before_(set_workspace_limit(bytes)) {}
  WorkspaceLimit(const WorkspaceLimit&) = delete;
  WorkspaceLimit& operator=(const WorkspaceLimit&) = delete;
  ~WorkspaceLimit() { set_workspace_limit(before_); }

 private:
  int64_t before_;
};

const Layer& small_layer() {
  static const Layer layer{
      .sizes = {3, 10, 20, 16}, .taps = {7, 7}, .bias = true, .outputs = 14, .groups = 2};
  return layer;
}

TEMPLATE_TEST_CASE("Dense planes", "", DENSE_ENGINES) {
  check_layer<TestType>(kBf16Tensors,
                        {.sizes = {70, 37, 9, 8}, .taps = {5, 4}, .bias = true, .outputs = 70});
  check_layer<TestType>(kHalves, {.sizes = {2, 3, 150, 141}, .taps = {15, 9}, .outputs = 9});
}

TEMPLATE_TEST_CASE("Dense planes in other precisions", "", DENSE_ENGINES) {
  check_layer<TestType>(kAllFp32,
                        {.sizes = {3, 48, 8, 140}, .taps = {9, 9}, .bias = true, .outputs = 36});
  check_layer<TestType>(kAllBf16, small_layer());
}

TEMPLATE_TEST_CASE("Dense planes with strides and dilations", "", DENSE_ENGINES) {
  check_layer<TestType>(kFp32Tensors, {.sizes = {2, 6, 140, 31},
                                       .taps = {5, 6},
                                       .padding = {{7, 0}},
                                       .stride = {3, 2},
                                       .dilation = {1, 2},
                                       .outputs = 7});
  // Interleaved tiles, and inputs that no output uses.
  check_layer<TestType>(kHalves, {.sizes = {2, 5, 12, 300},
                                  .taps = {3, 7},
                                  .padding = 2,
                                  .stride = 2,
                                  .dilation = {1, 36},
                                  .outputs = 5});
}

TEMPLATE_TEST_CASE("Dense planes with padding that repeats samples", "", DENSE_ENGINES) {
  check_layer<TestType>(
      kBf16Tensors, {.sizes = {2, 5, 18, 133}, .taps = {9, 8}, .mode = "circular", .outputs = 6});
  check_layer<TestType>(kHalves, {.sizes = {2, 8, 11, 13},
                                  .taps = {5, 5},
                                  .mode = "reflect",
                                  .channels_last = true,
                                  .outputs = 12});
}

TEMPLATE_TEST_CASE("Dense channels-last planes", "", DENSE_ENGINES) {
  check_layer<TestType>(kBf16Tensors, {.sizes = {3, 40, 21, 135},
                                       .taps = {9, 9},
                                       .bias = true,
                                       .channels_last = true,
                                       .outputs = 48,
                                       .groups = 2});
  check_layer<TestType>(kFp32Tensors, {.sizes = {3, 9, 14, 14},
                                       .taps = {13, 13},
                                       .channels_last = true,
                                       .outputs = 18,
                                       .groups = 3});
}

TEMPLATE_TEST_CASE("Dense planes with the largest filters", "", DENSE_ENGINES) {
  check_layer<TestType>(
      kHalves, {.sizes = {1, 5, 58, 30}, .taps = {101, 99}, .padding = {{50, 36}}, .outputs = 2});
}

TEMPLATE_TEST_CASE("Dense lines", "", DENSE_ENGINES) {
  check_layer<TestType>(kBf16Tensors,
                        {.sizes = {3, 20, 2048}, .taps = {129}, .bias = true, .outputs = 24});
  check_layer<TestType>(
      kHalves, {.sizes = {2, 1, 14113}, .taps = {251}, .padding = "causal", .outputs = 10});
}

TEMPLATE_TEST_CASE("Dense lines with strides, and long filters", "", DENSE_ENGINES) {
  check_layer<TestType>(kAllFp32, {.sizes = {2, 6, 999},
                                   .taps = {20},
                                   .padding = 31,
                                   .mode = "replicate",
                                   .stride = 3,
                                   .dilation = 2,
                                   .outputs = 4,
                                   .groups = 2});
  check_layer<TestType>(kHalves,
                        {.sizes = {1, 5, 9000}, .taps = {8800}, .padding = 0, .outputs = 2});
}

TEMPLATE_TEST_CASE("Dense volumes", "", DENSE_ENGINES) {
  check_layer<TestType>(
      kBf16Tensors, {.sizes = {2, 6, 20, 20, 10}, .taps = {5, 5, 5}, .bias = true, .outputs = 5});
  check_layer<TestType>(kHalves, {.sizes = {2, 8, 13, 9, 8},
                                  .taps = {3, 3, 4},
                                  .padding = 2,
                                  .mode = "replicate",
                                  .stride = {2, 1, 1},
                                  .dilation = {3, 1, 1},
                                  .channels_last = true,
                                  .outputs = 4,
                                  .groups = 2});
}

TEMPLATE_TEST_CASE("A dense filter's gradient sums many tiles", "", DENSE_ENGINES) {
  check_layer<TestType>(kBf16Tensors, {.sizes = {3000, 2, 6, 5}, .taps = {3, 3}, .outputs = 5});
}

TEMPLATE_TEST_CASE("Dense layers go in chunks under a small workspace limit", "", DENSE_ENGINES) {
  for (const Layer& layer :
       {Layer{.sizes = {3, 26, 30, 140}, .taps = {5, 5}, .bias = true, .outputs = 22, .groups = 2},
        Layer{.sizes = {1, 5, 90, 12, 12}, .taps = {3, 3, 3}, .outputs = 6}}) {
    const Trial tested = trial<TestType>(kHalves, layer);
    const auto workspace = [&] {
      return explain(tested.call.input, tested.call.weight, tested.call.options).workspace;
    };
    const int64_t limit = workspace() / 12;
    const WorkspaceLimit scope(limit);
    CHECK(workspace() <= limit);
    tested.check_accuracy_and_bound();
  }
}

TEMPLATE_TEST_CASE("Dense layers take hard inputs", "", DENSE_ENGINES) {
  const Trial tested = trial<TestType>(kBf16Tensors, small_layer());
  tested.check_each_gradient_alone();
  tested.check_repeats_give_the_same_bits();
  Trial unbiased = tested;
  unbiased.call.options.bias({});
  unbiased.check_tiny_and_huge_values();

  const auto check_changed = [&](const auto& change) {
    Trial changed = unbiased;
    change(changed.call);
    changed.check_accuracy_and_bound();
  };
  // Every sum is as large as it can be, and then as small.
  check_changed([](Call& call) {
    for (at::Tensor* tensor : {&call.input, &call.weight, &call.grad_output})
      *tensor = at::full_like(*tensor, 1.99);
  });
  check_changed([](Call& call) {
    for (at::Tensor* tensor : {&call.input, &call.weight, &call.grad_output}) {
      *tensor = at::zeros_like(*tensor);
      tensor->select(3, 3).select(2, 3).fill_(1);
    }
  });
  // Items of very different sizes, one with no gradient, and a view that is not aligned.
  check_changed([](Call& call) {
    const at::Tensor sizes =
        at::tensor({1e-15, 1e15, 1.0}).view({3, 1, 1, 1}).to(call.input.options());
    call.input = at::pad(call.input.mul(sizes), {1, 0}).slice(3, 1);
    call.grad_output = call.grad_output.div(sizes);
    call.grad_output[2].zero_();
  });
}

TEMPLATE_TEST_CASE("A dense layer keeps a NaN in its item and group", "", DENSE_ENGINES) {
  const Call call =
      trial<TestType>(kHalves, {.sizes = {3, 10, 3000}, .taps = {9}, .outputs = 10, .groups = 2})
          .call;
  const Results before = call.run();
  for (const double poison : {std::nan(""), std::numeric_limits<double>::infinity()}) {
    const Call poisoned{call.input.clone(), call.weight, call.options, call.grad_output.clone()};
    poisoned.input[1][1][40] = poison;
    poisoned.grad_output[1][1][40] = poison;
    const Results after = poisoned.run();
    const Results exact = poisoned.reference();
    for (size_t i = 0; i < 3; ++i) {
      INFO(poison << " in " << kResultNames[i]);
      const at::Tensor finite = after[i].isfinite();
      CHECK_FALSE(finite.logical_and(exact[i].isfinite().logical_not()).any().item<bool>());
      CHECK(after[i].where(finite, before[i]).equal(before[i]));
      (i < 2 ? finite[1] : finite).narrow(0, 0, 5).fill_(true);
      CHECK(finite.all().item<bool>());
    }
  }
}

TEMPLATE_TEST_CASE("The estimate is near a dense layer's error", "", DENSE_ENGINES) {
  for (const Layer& layer :
       {small_layer(), Layer{.sizes = {4, 8, 1500}, .taps = {65}, .outputs = 8}}) {
    const Trial tested = trial<TestType>(kHalves, layer);
    const Results exact = tested.call.reference();
    const Norms errors = error_norms(tested.call.run(), exact);
    const Norms bounds = predicted(error_bound, tested.call);
    const Norms estimates = predicted(error_estimate, tested.call);
    Variant simulated = tested.variant;
    simulated.algorithm = "simulated";
    const Norms simulation = error_norms(tested.call.as(simulated).run(), exact);
    for (size_t i = 0; i < errors.size(); ++i) {
      const auto over_error = [&](const Norms& norms) {
        return norms[i].norm().item<double>() / errors[i].norm().item<double>();
      };
      const double error = errors[i].norm().item<double>() / exact[i].norm().item<double>();
      INFO(tested.call << ", " << kResultNames[i] << ": bound / error " << over_error(bounds));
      CHECK(error < 1e-3);
      CHECK(over_error(estimates) > 0.7);
      CHECK(over_error(estimates) < 1.5);
      CHECK(std::abs(over_error(simulation) - 1) < 0.1);
    }
  }
}

}  // namespace
}  // namespace halfwave::test

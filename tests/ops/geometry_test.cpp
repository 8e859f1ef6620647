// Seeded random geometries against direct convolution in float64.
#include <random>

#include "tests/ops/layers.h"

namespace halfwave::test {
namespace {

class Geometries {
 public:
  explicit Geometries(unsigned seed) : random_(seed) {}

  Call any() {
    const int64_t rank = between(1, 3);
    return make(rank, std::array{700, 150, 12}.at(rank - 1), between(1, 3), between(1, 3));
  }

  Call small_depthwise_plane() { return make(2, 52, 1, 1); }

 private:
  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }

  Call make(int64_t rank, int64_t longest, int64_t inputs, int64_t outputs) {
    const int64_t groups = between(3, 5);
    std::vector<int64_t> input_sizes{between(2, 5), groups * inputs};
    std::vector<int64_t> weight_sizes{groups * outputs, inputs};
    std::vector<int64_t> stride, dilation, padding;
    const int64_t rule = between(0, 4);
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t size = between(5, longest);
      input_sizes.push_back(size);
      stride.push_back(rule == 0 ? 1 : between(1, 3));
      dilation.push_back(between(1, 2));
      weight_sizes.push_back(
          between(1, std::min<int64_t>((size - 1) / dilation.back(), rank == 1 ? 200 : 13)));
      padding.push_back(between(0, 4));
    }
    Call call{at::randn(input_sizes, at::kDouble), at::randn(weight_sizes, at::kDouble), {}};
    call.options.groups(groups).stride(stride).dilation(dilation);
    call.options.padding(rule < 3 ? Padding(std::array{"same", "valid", "causal"}.at(rule))
                                  : padding);
    call.options.padding_mode(
        std::array{"zeros", "zeros", "reflect", "replicate", "circular"}.at(between(0, 4)));
    if (between(0, 1) == 1) call.options.bias(at::randn(groups * outputs, at::kDouble));
    return call;
  }

  std::mt19937 random_;
};

TEMPLATE_TEST_CASE("Random geometries match direct convolution", "", GENERAL_FFT_ENGINES) {
  const std::vector<Variant> all = TestType::all();
  Geometries geometries(1);
  for (size_t i = 0; i < 56; ++i) check_accuracy(geometries.any(), all[i % all.size()]);
}

TEMPLATE_TEST_CASE("Direct convolution takes every padding", "", CpuDirect, GpuDirect) {
  const Variant fp64 = TestType::all().front();
  Geometries geometries(2);
  for (int i = 0; i < 24; ++i) check_accuracy(geometries.any(), fp64);
}

// Several cases, since each geometry compiles its own kernels and cases can run side by side.
TEMPLATE_TEST_CASE_SIG("Random planes match direct convolution on the fused engine", "",
                       ((int Seed), Seed), 1, 2, 3, 4, 5, 6) {
  Geometries geometries(Seed);
  for (const Variant& variant : GpuFused::all()) {
    check_accuracy(geometries.small_depthwise_plane(), variant);
  }
}

TEST_CASE("The fused engine takes the largest and the smallest planes") {
  const Variant variant = GpuFused::all().front();
  check_accuracy(depthwise({3, 2, 64, 64}, {127, 127}), variant);
  check_accuracy(depthwise({70, 3, 1, 1}, {1, 1}), variant);
  check_accuracy(depthwise({70, 3, 64, 3}, {51, 5}), variant);
}

TEST_CASE("The fused engine keeps fp32's accuracy on large planes") {
  const Variant fp32 = GpuFused::all().back();
  check_accuracy(depthwise({5, 3, 56, 56}, {31, 31}), fp32);
  check_accuracy(depthwise({5, 3, 64, 64}, {31, 31}), fp32);
}

TEST_CASE("The fused engine takes many channels and many items") {
  const Variant variant = GpuFused::all().front();
  for (const auto& [items, channels] : {std::pair{9, 1500}, std::pair{3000, 2}}) {
    Call call = depthwise({items, channels, 14, 14}, {13, 13});
    call.options.bias(at::randn(channels));
    check_accuracy(call, variant);
  }
}

TEMPLATE_TEST_CASE("Tensors may have any strides", "", FFT_ENGINES) {
  const Variant variant = TestType::all().at(1);
  const Call call = depthwise({4, 6, 20, 24}, {5, 7}).as(variant);
  const auto check_view = [&](const at::Tensor& input, const at::Tensor& grad_output) {
    check_accuracy({input, call.weight, call.options, grad_output}, variant);
  };
  const auto channels_last = at::MemoryFormat::ChannelsLast;
  check_view(call.input.contiguous(channels_last), call.grad_output.contiguous(channels_last));
  check_view(call.input.narrow(3, 1, 23), call.grad_output.narrow(3, 0, 23));
  check_view(call.input.narrow(3, 2, 20), call.grad_output.narrow(3, 4, 20));
  check_view(call.input.slice(2, 0, 20, 2), call.grad_output.narrow(2, 3, 10));
  check_view(call.input.narrow(0, 0, 1).expand_as(call.input),
             call.grad_output.mT().contiguous().mT());
}

TEMPLATE_TEST_CASE("A small workspace limit cuts the work into chunks", "", GENERAL_FFT_ENGINES) {
  const Variant variant = TestType::all().at(1);
  Call call{at::randn({7, 10, 300}), at::randn({15, 2, 5}),
            ConvFuncOptions().groups(5).bias(at::randn(15))};
  const Call placed = call.as(variant);
  const int64_t whole = explain(placed.input, placed.weight, placed.options).workspace;
  for (const int64_t limit : {whole / 2, whole / 10, whole / 22}) {
    const int64_t before = set_workspace_limit(limit);
    CHECK(explain(placed.input, placed.weight, placed.options).workspace <= limit);
    check_accuracy(call, variant);
    set_workspace_limit(before);
  }
}

TEMPLATE_TEST_CASE("Each gradient can be asked for alone", "", ALL_ENGINES) {
  const Variant variant = TestType::all().front();
  trial<TestType>({variant.precision.c_str(), variant.dtype},
                  {.sizes = {3, 8, 12, 12}, .taps = {5, 5}, .bias = true})
      .check_each_gradient_alone();
}

}  // namespace
}  // namespace halfwave::test

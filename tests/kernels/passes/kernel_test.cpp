// The passes' own source, run on the CPU in the engine's own order, against float64.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <complex>
#include <numbers>
#include <set>

#include "kernels/core/levels.h"
#include "kernels/core/tables.h"
#include "kernels/passes/plan.h"
#include "kernels/passes/real_fft.h"
#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/problems.h"
#include "tests/kernels/reference.h"

// After the emulator's ptx.h, and only so that the linter reads them.
#include "kernels/passes/embed.cuh"
#include "kernels/passes/kernel.cuh"
#include "kernels/passes/products.cuh"
#include "kernels/passes/sizes.cuh"

namespace halfwave::passes {
namespace {

// So little shared memory that a small plane takes a pass for each axis.
Device cramped() {
  Device device = kH200;
  device.shared_bytes_per_multiprocessor = 1 << 10;
  return device;
}

double norm_of(std::span<const double> values) {
  double norm = 0;
  for (const double value : values) norm = std::hypot(norm, value);
  return norm;
}

// Stands for the library, on lines.
auto summed_dft(int64_t length) {
  return [length](void* periods, void* spectra, int64_t count, bool inverse) {
    const int64_t columns = length / 2 + 1;
    const std::span samples(static_cast<float*>(periods), count * length);
    const std::span bins(static_cast<std::complex<float>*>(spectra), count * columns);
    if (inverse) std::ranges::fill(samples, 0);
    if (!inverse) std::ranges::fill(bins, 0);
    for (int64_t i = 0; i < count * length * columns; ++i) {
      const int64_t k = i % columns;
      float& sample = samples[i / columns];
      std::complex<float>& bin = bins[i / columns / length * columns + k];
      const std::complex<float> root(root_of_unity(k * (i / columns), length));
      if (inverse) sample += (k == 0 || 2 * k == length ? 1 : 2) * (bin * std::conj(root)).real();
      if (!inverse) bin += sample * root;
    }
  };
}

struct Convolution {
  explicit Convolution(const Job& given, float input_scale = 1)
      : job(given),
        own(plan(job).plan.value()),
        exact(job.problem, {pads(0), pads(1), pads(2)}, input_scale) {}

  [[nodiscard]] bool pads(int axis) const { return job.problem.all_axes[axis].repeats_samples(); }

  Tensors tensors(Role made, HostTensor& result, std::vector<Levels<float>>& room) {
    room.assign(exact.w.size() + exact.x.size() + exact.dy.size(), {NAN, NAN, NAN});
    Tensors all{{exact.dy.view(), exact.x.view(), exact.w.view()},
                made == Role::kOutput ? exact.bias.view() : TensorView(),
                room.data()};
    all.values[made] = result.view();
    TensorView& weight = all.values.taps;
    weight.item_stride = job.problem.group_inputs * weight.channel_stride;
    return all;
  }

  Runner runner(Role made, bool joint = false) {
    memory.assign(allocation(job, own, made, joint), std::byte{0xff});
    return {emulator::launch, summed_dft(fft_sizes(own, made)[0].fft_size), memory.data()};
  }

  void make(Role made, HostTensor& result, const bool* wanted = nullptr) {
    Tensors all = tensors(made, result, levels);
    all.wanted = wanted;
    convolve(job, own, made, all, runner(made));
  }

  void check(double limit, bool joint) {
    const Problem& problem = job.problem;
    HostTensor y(problem.dtype, exact.sizes(Role::kOutput));
    make(Role::kOutput, y);
    CHECK(y.relative_error(exact.y) < limit);
    const bool folds = folds_gradient(problem, own.tilings.making(Role::kInput));
    HostTensor dx(folds ? kFp32 : problem.dtype, exact.gradient_sizes());
    HostTensor dw(problem.dtype, exact.sizes(Role::kTaps));
    if (joint) {
      std::vector<Levels<float>> of_input;
      make_gradients(job, own, tensors(Role::kTaps, dw, levels),
                     tensors(Role::kInput, dx, of_input), runner(Role::kTaps, true));
    } else {
      make(Role::kInput, dx);
      make(Role::kTaps, dw);
    }
    CHECK(dx.relative_error(exact.dx) < limit);
    CHECK(dw.relative_error(exact.dw) < limit);
    if (!job.checked()) return;
    // A filter's level has the whole correlation's norm, and its terms'.
    const double first = norm_of(std::span(exact.dw).first(problem.plane_size(Role::kTaps)));
    CHECK(levels[0].peak > first);
    CHECK(levels[0].peak < 20 * first);
  }

  Job job;
  Plan own;
  Reference exact;
  std::vector<Levels<float>> levels;
  std::vector<std::byte> memory;
};

TEST_CASE("Emulated passes filter whole planes on tensor cores") {
  const Problem problem = depthwise_planes(2, 2, same_axis(24, 47), same_axis(20, 39));
  const Device device = GENERATE(kH200, cramped());
  Convolution({problem, {}, device, Engine::kStaged, kFp16}, 1e20F).check(2.5e-3, /*joint=*/true);
}

TEST_CASE("Emulated passes filter planes of odd sizes in tiles that any size shares") {
  const auto job = [](int64_t rows, int64_t columns) {
    return Job{depthwise_planes(1, 2, same_axis(rows, 25), same_axis(columns, 25)),
               {},
               kH200,
               Engine::kStaged,
               kFp16};
  };
  Convolution tested(job(53, 87));
  const Tiling& tiling = tested.own.tilings.making(Role::kOutput);
  REQUIRE(!tiling.axes[1].whole);
  CHECK(tiling.fft_sizes == fft_sizes(plan(job(59, 91)).plan.value(), Role::kOutput));
  tested.check(2.5e-3, /*joint=*/true);
}

TEST_CASE("Emulated passes filter volumes in fp32") {
  const Problem problem =
      depthwise_volumes(2, 1, same_axis(9, 4), same_axis(28, 15), same_axis(75, 9), kFp32);
  Convolution({problem, {.fixed_sizes = true}, cramped(), Engine::kStaged, kFp32}, 1e-30F)
      .check(4e-7, /*joint=*/false);
}

TEST_CASE("Emulated passes sum over channels, in tiles and chunks") {
  const Axis down{.size = 150, .taps = 9, .stride = 2, .dilation = 3, .before = 7, .after = 12};
  const Axis across{
      .size = 200, .taps = 11, .before = 6, .after = 2, .mode = PaddingMode::kReflect};
  const Problem problem{1, 2, 2, 3, 2, {down, across}, kFp16};
  Convolution tested(
      {problem, {.workspace_limit = 150 << 10, .fixed_sizes = true}, kH200, Engine::kStaged, kFp16},
      0.1F);
  REQUIRE(tested.own.tilings.making(Role::kOutput).count() > 2);
  REQUIRE(workspace(tested.job, tested.own) <= 150 << 10);
  tested.check(1e-3, /*joint=*/false);
}

TEST_CASE("Emulated kernels around an FFT library convolve lines") {
  const Axis axis{.size = 100, .taps = 21, .dilation = 2, .before = 12, .after = 28};
  Convolution({{3, 2, 2, 1, 1, {axis}, kFp32}, {}, kH200, Engine::kVendor, kFp32}, 1e30F)
      .check(1e-6, /*joint=*/true);
}

TEST_CASE("2000 lengths share a few of the kernels around an FFT library") {
  std::set<std::pair<std::string_view, std::vector<int>>> kernels;
  const Launcher note = [&](const KernelCall& call, const void* /*argument*/) {
    kernels.emplace(call.name, call.shape);
  };
  std::vector<std::byte> memory(1 << 20);
  for (int64_t length = 20; length < 2020; ++length) {
    const Job job{
        {2, 2, 1, 1, 1, {same_axis(length, 9)}, kFp32}, {}, kH200, Engine::kVendor, kFp32};
    const TensorView any{.data = memory.data(), .strides = {0, 0, 1}};
    convolve(job, plan(job).plan.value(), Role::kOutput, {{any, any, any}, {}, any.data},
             {note, [](void*, void*, int64_t, bool) {}, memory.data()});
  }
  CHECK(kernels.size() <= 24);
}

TEST_CASE("Emulated passes keep a signal's size through stages whose tables are inexact") {
  const Problem problem = depthwise_planes(1, 1, same_axis(3, 1), same_axis(5000, 2001));
  Convolution({problem, {}, kH200, Engine::kStaged, kFp16}).check(2.1e-3, /*joint=*/true);
}

TEST_CASE("Emulated passes in fp64 stand in only where they are wanted") {
  const Problem problem = depthwise_planes(2, 2, same_axis(40, 21), same_axis(30, 7), kFp32);
  Convolution tested({problem, {.precision = kFp64}, cramped(), Engine::kStaged, kFp64});
  const std::array<bool, 7> wanted{true, false, true, false, false, false, true};
  HostTensor y(kFp32, tested.exact.sizes(Role::kOutput));
  tested.make(Role::kOutput, y, wanted.data());
  int wrong = 0;
  for (int64_t i = 0; i < y.size(); ++i)
    wrong +=
        i < y.size() / 4 * 3 ? !std::isnan(y[i]) : y[i] != static_cast<float>(tested.exact.y[i]);
  CHECK(wrong == 0);
}

TEST_CASE("Emulated passes match the sums of real transforms, there and back") {
  const auto [sizes, operand, device] = GENERATE(table<std::vector<int64_t>, Scalar, Device>({
      {{14, 14}, Scalar::kFp32, kH200},
      {{6, 45, 8}, Scalar::kFp32, cramped()},
      {{2 * 17 * 27}, Scalar::kFp32, kH200},
      {{35, 36}, Scalar::kFp16, cramped()},
  }));
  CAPTURE(sizes);
  constexpr int kItems = 3;
  const int64_t width = sizes.back();
  const int64_t height = sizes.size() > 1 ? sizes[sizes.size() - 2] : 1;
  const int64_t depth = sizes.size() > 2 ? sizes[0] : 1;
  const int64_t columns = width / 2 + 1;
  const int64_t count = depth * height * width;
  const auto run = [&](const RealFft& fft, HostTensor& source, HostTensor& result) {
    const RealPlan own = plan_real_fft(fft, sizes, device).value();
    std::vector<std::byte> memory(own.workspace(kItems), std::byte{0xff});
    run_real_fft(own, source.view().data, result.view().data, kItems, memory.data(), device,
                 emulator::launch);
  };
  std::mt19937 random(1);
  HostTensor samples(kBf16, {kItems, 1, depth, height, width});
  samples.fill_gaussian(random, 1e10F);
  const std::vector<double> values = samples.values();
  std::vector<double> exact;
  for (int64_t k = 0; k < kItems * depth * height * columns; ++k) {
    std::complex<double> sum;
    for (int64_t n = 0; n < count; ++n) {
      const double turns = real(k / columns / height * (n / width / height)) / real(depth) +
                           real(k / columns * (n / width)) / real(height) +
                           real(k % columns * n) / real(width);
      sum += std::polar(1.0, -2 * std::numbers::pi * turns) *
             values[k / (depth * height * columns) * count + n];
    }
    exact.insert(exact.end(), {sum.real(), sum.imag()});
  }
  const double limit = operand == Scalar::kFp32 ? 3e-7 : 1e-3;
  HostTensor spectrum(kFp32, {kItems, 1, depth, height, 2 * columns});
  run({.operand = operand, .source = Scalar::kBf16}, samples, spectrum);
  CHECK(spectrum.relative_error(exact) < limit);

  // Real rows cannot have this part.
  spectrum.set(1, 1e11F);
  HostTensor back(kFp32, {kItems, 1, depth, height, width});
  run({.operand = operand, .inverse = true, .scale = 1 / real(count)}, spectrum, back);
  CHECK(back.relative_error(values) < 1.5 * limit);
}

}  // namespace
}  // namespace halfwave::passes

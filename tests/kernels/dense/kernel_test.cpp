// The dense kernels' own source, run on the CPU in the engine's own order.
#include <catch2/catch_test_macros.hpp>

#include "kernels/dense/launch.h"
#include "tests/kernels/emulator/launch.h"
#include "tests/kernels/problems.h"
#include "tests/kernels/reference.h"

// After the emulator's ptx.h, and only so that the linter reads them.
#include "kernels/dense/product.cuh"
#include "kernels/dense/scales.cuh"
#include "kernels/dense/transform.cuh"

namespace halfwave {
namespace {

struct DenseCase {
  Problem problem;
  Format precision = kFp16;
  double limit = 1e-3;
  float input_scale = 1;
  // Applied to both passes after planning.
  std::function<void(DensePass&)> adjust = [](DensePass& /*pass*/) {};
};

void run(const DenseCase& tested, DensePass pass, DenseTensors tensors) {
  tested.adjust(pass);
  const DenseTask task{tested.problem, pass, tested.precision, kH200};
  std::vector<unsigned char> filter_space(DenseWorkspace(task).filter_bytes, 0xff);
  std::vector<unsigned char> workspace(DenseWorkspace(task).bytes, 0xff);
  tensors.filter_space = filter_space.data();
  tensors.workspace = workspace.data();
  run_dense(task, tensors, emulator::launch);
}

void check(const DenseCase& tested) {
  const Problem& problem = tested.problem;
  const dense::Plan plan = plan_dense(problem, tested.precision, kH200, 1 << 30, 1 << 30).value();
  const auto pads = [&](int axis) { return problem.all_axes[axis].repeats_samples(); };
  Reference exact(problem, {pads(0), pads(1), pads(2)}, tested.input_scale);
  const bool last = problem.channels_last;

  HostTensor y(problem.dtype, exact.sizes(Role::kOutput), last);
  run(tested, plan.forward,
      {.source = exact.x.view(),
       .result = y.view(),
       .filters = exact.w.view(),
       .bias = exact.bias.view()});
  CHECK(y.relative_error(exact.y) < tested.limit);

  const bool folds = folds_gradient(problem, plan.backward.tiling);
  HostTensor dx(folds ? kFp32 : problem.dtype, exact.gradient_sizes(), last && !folds);
  HostTensor dw(problem.dtype, exact.sizes(Role::kTaps));
  run(tested, plan.backward,
      {.source = exact.dy.view(),
       .result = dx.view(),
       .input = exact.x.view(),
       .filters = exact.w.view(),
       .filter_gradient = dw.view()});
  CHECK(dx.relative_error(exact.dx) < tested.limit);
  CHECK(dw.relative_error(exact.dw) < tested.limit);
}

Problem layer(std::array<int64_t, 4> counts, std::vector<Axis> axes, Format dtype) {
  const auto [batch, groups, inputs, outputs] = counts;
  Problem problem{batch, groups, inputs, outputs, static_cast<int>(axes.size())};
  std::ranges::copy(axes, problem.all_axes.begin());
  problem.dtype = dtype;
  return problem;
}

TEST_CASE("Emulated dense kernels convolve groups of planes, a chunk at a time") {
  check({.problem = layer({3, 2, 6, 7}, {same_axis(5, 6), same_axis(4, 3)}, kBf16),
         .limit = 2.5e-3,
         .input_scale = 1e20F,
         .adjust = [](DensePass& pass) {
           pass.groups = 1;
           pass.channels = 4;
           pass.tiles = 2;
         }});
}

TEST_CASE("Emulated dense kernels convolve strided, reflected lines in fp32") {
  const Axis axis{.size = 300,
                  .taps = 21,
                  .stride = 2,
                  .dilation = 3,
                  .before = 9,
                  .after = 30,
                  .mode = PaddingMode::kReflect};
  check({.problem = layer({1, 1, 2, 5}, {axis}, kFp32), .precision = kFp32, .limit = 2e-6});
}

TEST_CASE("Emulated dense kernels sum along the depth of channels-last volumes") {
  const Axis deep{.size = 5, .taps = 3, .stride = 2, .before = 1, .after = 1};
  Problem problem = layer({2, 1, 20, 5}, {deep, same_axis(5, 3), same_axis(6, 3)}, kFp16);
  problem.channels_last = true;
  check({.problem = problem, .adjust = [](DensePass& pass) { pass.slices = 2; }});
}

TEST_CASE("Emulated dense kernels make kept spectra again only when a filter has changed") {
  const Problem problem = layer({1, 2, 6, 40}, {same_axis(5, 3), same_axis(4, 3)}, kFp32);
  const dense::Plan plan = plan_dense(problem, kFp16, kH200, 1 << 30, 1 << 30).value();
  const DenseTask task{problem, plan.forward, kFp16, kH200};
  Reference exact(problem, {}, 1);
  std::vector<unsigned char> filter_space(DenseWorkspace(task).filter_bytes);
  std::vector<unsigned char> workspace(DenseWorkspace(task).bytes);
  std::vector<Checksum> of_spectra(80);
  std::vector<Checksum> of_changed(80, 1);
  const auto error = [&] {
    HostTensor y(kFp32, exact.sizes(Role::kOutput));
    run_dense(task,
              {.source = exact.x.view(),
               .result = y.view(),
               .filters = exact.w.view(),
               .bias = exact.bias.view(),
               .filter_space = filter_space.data(),
               .workspace = workspace.data(),
               .checksums = {of_spectra.data(), of_changed.data()}},
              emulator::launch);
    return y.relative_error(exact.y);
  };
  CHECK(error() < 1e-3);
  CHECK(std::ranges::count(of_changed, 0) == 0);
  CHECK(error() < 1e-3);
  CHECK(std::ranges::count(of_changed, 0) == 80);

  // Two taps change places, which a plain sum would miss.
  auto* const taps = reinterpret_cast<float*>(exact.w.view().data) + exact.w.size() - 2;
  for (const bool restored : {false, true}) {
    std::swap(taps[0], taps[1]);
    CHECK((error() < 1e-3) == restored);
    CHECK(std::ranges::count(of_changed, 0) == 79);
  }
  // Only a pass that leaves the spectra alone shows this damage.
  std::ranges::fill(filter_space, 0);
  CHECK(error() > 0.5);
}

}  // namespace
}  // namespace halfwave

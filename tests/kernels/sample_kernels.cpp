#include "tests/kernels/sample_kernels.h"

#include <catch2/catch_test_macros.hpp>
#include <set>

#include "kernels/bank/launch.h"
#include "kernels/dense/launch.h"
#include "kernels/elementwise/launch.h"
#include "kernels/fft/plan.h"
#include "kernels/modes/plan.h"
#include "kernels/passes/real_fft.h"
#include "kernels/plane/launch.h"
#include "tests/kernels/causal/harness.h"
#include "tests/kernels/line/problems.h"
#include "tests/kernels/sums.h"

namespace halfwave {
namespace {

class Sampler {
 public:
  explicit Sampler(const Device& device) : device_(device) {
    planes();
    lines();
    dense();
    direct_sums();
    causal_sums();
    large_filters();
    lowest_modes();
    add("bank, filters", filter_spectra_call({}));
    add("bank, power", bank_call(fitted({.power = true, .levels = true}, device), {}));
    add("bank, real fp32", bank_call(fitted({Scalar::kSplit, Scalar::kFp32, true}, device), {}));
    const std::vector<FftRadices> axes{{{10, 10, 10}}, {{16, 7}}};
    for (const FftPass& pass :
         fft_passes(axes, {Scalar::kFp16, Scalar::kBf16, Scalar::kFp32}, device)) {
      add("fft", fft_call(pass, 1));
    }
    add("round", round_call(kFp16, kBf16, 1));
    add("transpose", transpose_call({.source = {}, .result = {}, .rows = 49, .columns = 96}, 2, 1));
    add("sum", sum_call({}));
  }

  std::map<std::string, KernelCall> calls;

 private:
  void add(const std::string& name, const KernelCall& call) {
    CHECK(call.shared_bytes <= device_.shared_bytes_per_block);
    if (seen_.insert(call.source()).second)
      calls[name + ", " + std::to_string(calls.size())] = call;
  }

  void plane(const std::string& name, const Problem& problem, PlanePass pass) {
    const Plan plan = plan_for(problem, "auto", "fused", device_);
    const Tiling& tiling = std::get<plane::Plan>(plan.family)
                               .tilings.making(pass.backward ? Role::kInput : Role::kOutput);
    add(name, plane_call(plan_plane({problem, plan.job.precision, pass, device_}, tiling).value()));
  }

  void planes() {
    const Axis axis = same_axis(7, 3);
    plane("plane, backward", depthwise_planes(8, 16, axis, axis), {true, true, true, true, true});
    Problem pixels = depthwise_planes(8, 16, axis, axis, kFp32);
    pixels.channels_last = true;
    plane("plane, channels-last", pixels, PlanePass::forward());
    plane("plane, volume", depthwise_volumes(2, 4, axis, axis, axis), {.levels = true});
  }

  void line(const std::string& name, int64_t length, LineGoal goal, bool transposed) {
    const Problem problem = causal_lines(4, 64, length, length);
    const Plan plan = plan_signals(problem, "fft", device_);
    for (const KernelCall& call : kernels_of(problem, plan, goal, device_, transposed))
      add(name, call);
  }

  void lines() {
    add("line, levels", line_levels_call(1));
    line("line, backward", 256, {true, true, true}, false);
    line("line, transposed", 2048, {}, true);
    line("line, transposed passes", 65536, {}, true);
  }

  void dense() {
    const Problem problem{2, 1, 8, 8, 2, {same_axis(12, 5), same_axis(12, 5)}, kBf16};
    const dense::Plan plan = plan_dense(problem, kFp16, device_, 1 << 30, 1 << 30).value();
    const DenseTask task{problem, plan.backward, kFp16, device_, /*checked=*/true};
    // Nothing runs, so one buffer stands for every tensor.
    std::vector<std::byte> memory(DenseWorkspace(task).total());
    const TensorView any{memory.data()};
    run_dense(task, {any, any, any, any, any, {}, any.data, any.data},
              [&](const KernelCall& call, const void* /*argument*/) { add("dense", call); });
    const DenseTask forward{problem, plan.forward, kFp16, device_};
    add("dense, frozen",
        refresh_call(dense_transform(forward, DenseStep::kFftFilter, Role::kTaps, false)));
  }

  void direct_sums() {
    const Axis axis = same_axis(8, 3);
    for (const Role made : {Role::kOutput, Role::kTaps}) {
      DirectResult planes(depthwise_planes(2, 2, axis, axis), made, device_);
      planes.sum_all(note_);
      planes.check_and_repair(note_);
      planes.sum_all(note_, ToeplitzTiles{8, 1, 1, 16});
      DirectResult(depthwise_volumes(1, 2, axis, axis, axis), made, device_)
          .sum_all(note_, ToeplitzTiles{.groups = 8, .blocks = 1, .count = 2, .planes = 3});
      Problem odd = depthwise_planes(2, 16, axis, same_axis(19, 3));
      DirectResult(odd, made, device_).sum_all(note_);
      odd.channels_last = true;
      DirectResult(odd, made, device_).sum_all(note_, ToeplitzTiles{2, 4, 1, 4, 16});
    }
    DirectResult({1, 2, 1, 1, 1, {axis}, kFp32}, Role::kInput, device_).check_and_repair(note_);
    DirectResult({1, 1, 8, 8, 1, {axis}, kFp16}, Role::kOutput, device_).check_and_repair(note_);
  }

  void causal_sums() {
    causal::HostSum packed({{.backward = true}, 1, 600, 300, {8}, {0, 100, 600}});
    packed.run({note_, 0, device_});
    packed.run_gradient({note_, 0, device_});
    causal::HostSum({{Scalar::kBf16, Scalar::kBf16, Scalar::kBf16}, 1, 4, 4})
        .run({note_, 0, device_});
    causal::launch(causal::OffsetsArguments(), note_);
  }

  void large_filters() {
    const Axis axis = same_axis(12, 5);
    for (const Engine engine : {Engine::kStaged, Engine::kVendor}) {
      const Job job{depthwise_planes(1, 1, axis, axis),
                    {},
                    device_,
                    engine,
                    engine == Engine::kStaged ? kFp16 : kFp32};
      const passes::Plan plan = passes::plan(job).plan.value();
      std::vector<std::byte> memory(passes::allocation(job, plan, Role::kOutput));
      const TensorView any{memory.data()};
      passes::convolve(job, plan, Role::kOutput, {{any, any, any}, {}, any.data},
                       {note_, [](void*, void*, int64_t, bool) {}, memory.data()});
    }
    const std::array<int64_t, 2> sizes{6, 8};
    passes::run_real_fft(passes::plan_real_fft({.inverse = true}, sizes, device_).value(), nullptr,
                         nullptr, 1, nullptr, device_, note_);
  }

  void lowest_modes() {
    add("modes, analysis", modes::Launch({{20, 36, 6, 5}}, 1, device_).call());
    const modes::Task back{{0, 100, 1, 8}, Scalar::kFp32, Scalar::kSplit, true};
    add("modes, synthesis", modes::Launch(back, 1, device_).call());
    modes::launch_mix({{.count = 4}, {.count = 4}, nullptr, 1, 4, 8}, false, true, note_);
  }

  const Device& device_;
  const Launcher note_ = [this](const KernelCall& call, const void* /*argument*/) {
    add(std::string(call.name), call);
  };
  std::set<std::string> seen_;
};

}  // namespace

Device card_of(int architecture) {
  Device device = kH200;
  device.architecture = architecture;
  device.shared_bytes_per_block = (architecture == 80 ? 163 : architecture == 120 ? 99 : 227) << 10;
  device.shared_bytes_per_multiprocessor = device.shared_bytes_per_block + (1 << 10);
  return device;
}

std::map<std::string, KernelCall> sample_kernels(const Device& device) {
  return Sampler(device).calls;
}

}  // namespace halfwave

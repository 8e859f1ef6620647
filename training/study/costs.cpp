#include "training/study/costs.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <limits>
#include <mutex>
#include <optional>

#ifdef HALFWAVE_WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#endif

#include "training/console.h"
#include "training/study/energy.h"

namespace halfwave::training {
namespace {

/// torch keeps no statistics of CPU memory, so this stands in for its allocator and counts.
class CountingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    count(data, 1);
    return {data, data, release, at::kCPU};
  }
  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  static int64_t peak_during(const std::function<void()>& work) {
    static CountingAllocator allocator;  // Tensors that it made may outlive this call.
    const auto restore =
        c10::make_scope_exit([usual = c10::GetCPUAllocator()] { c10::SetCPUAllocator(usual); });
    c10::SetCPUAllocator(&allocator);
    const int64_t before = peak = held;
    work();
    return peak - before;
  }

 private:
  static void release(void* data) {
    count(data, -1);
    c10::free_cpu(data);
  }

  static void count(void* data, int64_t sign) {
    static std::mutex counting;
    const std::scoped_lock lock(counting);
    held += sign * static_cast<int64_t>(malloc_usable_size(data));
    peak = std::max(peak, held);
  }

  static inline int64_t held = 0;
  static inline int64_t peak = 0;
};

/// Empty for the CPU.
std::string pci_address([[maybe_unused]] at::Device device) {
  std::array<char, 32> address{};
#ifdef HALFWAVE_WITH_CUDA
  if (device.is_cuda()) {
    C10_CUDA_CHECK(cudaDeviceGetPCIBusId(address.data(), address.size(), device.index()));
  }
#endif
  return address.data();
}

/// Seconds a step, over at least `seconds`.
double time_steps(Trainer& trainer, const Lane& lane, double seconds) {
  // A GPU idles while the host waits for it, so wait only now and then.
  const int64_t burst = lane.device().is_cuda() ? 16 : 1;
  lane.synchronize();
  const Stopwatch stopwatch;
  int64_t steps = 0;
  do {
    for (int64_t i = 0; i < burst; ++i) trainer.step(steps++ % trainer.steps_per_epoch());
    lane.synchronize();
  } while (stopwatch.seconds() < seconds);
  return stopwatch.seconds() / static_cast<double>(steps);
}

}  // namespace

int64_t peak_bytes([[maybe_unused]] at::Device device, const std::function<void()>& work) {
#ifdef HALFWAVE_WITH_CUDA
  if (device.is_cuda()) {
    namespace allocator = c10::cuda::CUDACachingAllocator;
    constexpr auto kAll = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    allocator::resetPeakStats(device.index());
    const int64_t before = allocator::getDeviceStats(device.index()).allocated_bytes[kAll].current;
    work();
    return allocator::getDeviceStats(device.index()).allocated_bytes[kAll].peak - before;
  }
#endif
  return CountingAllocator::peak_during(work);
}

CostRecord measure_cost(const Arm& arm, Trainer& trainer, const Lane& lane, double seconds) {
  const std::vector<LayerError> layers = trainer.convolution_errors();
  trainer.begin_epoch(0);
  // The first step of each kind makes plans and work areas that last.
  trainer.descend();
  const int64_t peak = peak_bytes(lane.device(), [&] { trainer.descend(); });
  time_steps(trainer, lane, seconds / 10);

  std::optional<PowerMeter> meter;
  if (lane.device().is_cuda()) meter.emplace(pci_address(lane.device()));
  const double step_seconds = time_steps(trainer, lane, seconds);
  const double watts = meter ? meter->stop() : std::numeric_limits<double>::quiet_NaN();
  return {.arm = arm.name,
          .engine = engines(layers),
          .simulated = any_simulated(layers) || !arm.treatment.noise_format.empty(),
          .graphs = lane.uses_graphs(),
          .step_seconds = step_seconds,
          .peak_bytes = peak,
          .step_joules = watts * step_seconds};
}

}  // namespace halfwave::training

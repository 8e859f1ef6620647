#include "training/study/energy.h"

#include <dlfcn.h>

#include <chrono>
#include <limits>
#include <vector>

#include "training/console.h"

namespace halfwave::training {
namespace {

using Millijoules = unsigned long long;

/// Each of these functions returns 0 on success.
struct Nvml {
  int (*find_gpu)(const char*, void**) = nullptr;
  int (*read_energy)(void*, Millijoules*) = nullptr;
};

template <class Function>
bool bind(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

Nvml load_nvml() {
  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  int (*initialise)() = nullptr;
  Nvml nvml;
  const bool ready = library != nullptr && bind(library, "nvmlInit_v2", initialise) &&
                     bind(library, "nvmlDeviceGetHandleByPciBusId_v2", nvml.find_gpu) &&
                     bind(library, "nvmlDeviceGetTotalEnergyConsumption", nvml.read_energy) &&
                     initialise() == 0;
  return ready ? nvml : Nvml{};
}

}  // namespace

PowerMeter::PowerMeter(const std::string& pci_address)
    : watts_(std::numeric_limits<double>::quiet_NaN()) {
  static const Nvml nvml = load_nvml();
  void* gpu = nullptr;
  if (nvml.find_gpu == nullptr || nvml.find_gpu(pci_address.c_str(), &gpu) != 0) return;

  // The count moves only about ten times a second, so time its moves and not our own readings.
  sampler_ = std::jthread([this, gpu](const std::stop_token& token) {
    struct Reading {
      double seconds;
      Millijoules energy;
    };
    const Stopwatch stopwatch;
    std::vector<Reading> moves;
    Millijoules energy = 0;
    while (!token.stop_requested() && nvml.read_energy(gpu, &energy) == 0) {
      if (moves.empty() || energy != moves.back().energy) {
        moves.push_back({stopwatch.seconds(), energy});
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    // The first reading was no move.
    if (moves.size() < 3) return;
    watts_ = 1e-3 * static_cast<double>(moves.back().energy - moves[1].energy) /
             (moves.back().seconds - moves[1].seconds);
  });
}

double PowerMeter::stop() {
  sampler_ = {};
  return watts_;
}

}  // namespace halfwave::training

#pragma once

#include <string>
#include <thread>

namespace halfwave::training {

/// The mean power of a GPU, from NVML's count of energy. NVML comes with the driver, so it is
/// loaded at run time.
class PowerMeter {
 public:
  /// Starts to measure the GPU at a PCI address such as "0000:3b:00.0".
  explicit PowerMeter(const std::string& pci_address);

  /// Watts since the start. NaN with no NVML, no such GPU, or too short a time to tell.
  double stop();

 private:
  double watts_;
  std::jthread sampler_;
};

}  // namespace halfwave::training

#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <functional>

#include "training/study/protocol.h"
#include "training/study/records.h"
#include "training/trainer.h"

namespace halfwave::training {

/// The most tensor memory that `work` holds at one time, beyond what was held before. No other
/// thread may use the device meanwhile.
int64_t peak_bytes(at::Device device, const std::function<void()>& work);

/// Times the steps of a new trainer for about `seconds`, and takes their memory and energy.
CostRecord measure_cost(const Arm& arm, Trainer& trainer, const Lane& lane, double seconds);

}  // namespace halfwave::training

// Each family's kernels, in a sample of their variants.
#pragma once

#include <map>
#include <string>

#include "kernels/core/device.h"
#include "kernels/core/kernel_call.h"

namespace halfwave {

// A card of this architecture, with its shared memory.
Device card_of(int architecture);

// By a name that says what each is for. Checks that each fits the card.
std::map<std::string, KernelCall> sample_kernels(const Device& device);

}  // namespace halfwave

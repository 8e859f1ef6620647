// Compiles a kernel's generated source for the CPU, and runs it there.
#pragma once

#include "kernels/core/kernel_call.h"

namespace halfwave::emulator {

// It is a Launcher.
void launch(const KernelCall& call, const void* arguments);

}  // namespace halfwave::emulator

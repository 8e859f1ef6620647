// What happens where a GPU kernel cannot be compiled or loaded, and no engine was named.
#pragma once

#include <c10/core/Device.h>

#include "kernels/core/kernel_call.h"

namespace halfwave {

// Once for each cause.
void warn_of_fallback(const KernelError& error);

// Compiles and loads the call's kernel. If that fails, it warns, and the caller takes another way.
bool can_launch(const KernelCall& call, c10::Device device);

}  // namespace halfwave

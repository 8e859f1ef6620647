#pragma once

#include "kernels/device/ptx.cuh"

namespace halfwave::ptx {

// For a brief kernel. The next, if it starts early, is then in place and waiting when this ends.
HW_INLINE void let_next_kernel_start() {
#if defined(HW_STARTS_EARLY) && defined(__CUDA_ARCH__)
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace halfwave::ptx

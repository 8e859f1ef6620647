// All the kernels of one instruction set.
#pragma once

#include "kernels/cpu/simd/causal_head.h"
#include "kernels/cpu/simd/causal_level.h"
#include "kernels/cpu/simd/direct.h"
#include "kernels/cpu/simd/fused.h"
#include "kernels/cpu/simd/staged.h"

namespace halfwave::cpu::HALFWAVE_SET {

inline bool run_staged(const Pass& pass) { return Staged(pass).run(); }

inline void read(Scalar element, const std::byte* from, int64_t stride, int64_t count, float* to) {
  with_element(element, [&]<Scalar E>() { read_run<E>(from, stride, count, to); });
}

inline void write(Scalar element, const float* from, int64_t count, std::byte* to, int64_t stride) {
  with_element(element, [&]<Scalar E>() { write_run<E>(from, count, to, stride); });
}

inline constexpr InstructionSet kKernels{run_fused,
                                         run_staged,
                                         read,
                                         write,
                                         kDirectKernels<float>,
                                         kDirectKernels<double>,
                                         run_causal_head,
                                         run_causal_level,
                                         run_causal_gradient};

}  // namespace halfwave::cpu::HALFWAVE_SET

HALFWAVE_END_TARGET

// Hopper's matrix instruction for four warps at once. Like ptx.cuh, the tests replace this file.
#ifndef HALFWAVE_PTX_WARPGROUP_CUH
#define HALFWAVE_PTX_WARPGROUP_CUH

#include "kernels/cuda/device/ptx.cuh"

namespace halfwave::ptx {

// An instruction's operands cannot be made by a loop, so each width has its list.
// clang-format off
#define HW_FOUR(i) "+f"(c[i].at[0]), "+f"(c[i].at[1]), "+f"(c[i].at[2]), "+f"(c[i].at[3])
#define HW_TEXT_1 "%6, %7, %8, %9"
#define HW_TEXT_2 HW_TEXT_1 ", %10, %11, %12, %13"
#define HW_TEXT_3 HW_TEXT_2 ", %14, %15, %16, %17"
#define HW_TEXT_4 HW_TEXT_3 ", %18, %19, %20, %21"
#define HW_TEXT_5 HW_TEXT_4 ", %22, %23, %24, %25"
#define HW_TEXT_6 HW_TEXT_5 ", %26, %27, %28, %29"
#define HW_TEXT_7 HW_TEXT_6 ", %30, %31, %32, %33"
#define HW_TEXT_8 HW_TEXT_7 ", %34, %35, %36, %37"
#define HW_TEXT_9 HW_TEXT_8 ", %38, %39, %40, %41"
#define HW_TEXT_10 HW_TEXT_9 ", %42, %43, %44, %45"
#define HW_TEXT_11 HW_TEXT_10 ", %46, %47, %48, %49"
#define HW_TEXT_12 HW_TEXT_11 ", %50, %51, %52, %53"
#define HW_SUMS_1 HW_FOUR(0)
#define HW_SUMS_2 HW_SUMS_1, HW_FOUR(1)
#define HW_SUMS_3 HW_SUMS_2, HW_FOUR(2)
#define HW_SUMS_4 HW_SUMS_3, HW_FOUR(3)
#define HW_SUMS_5 HW_SUMS_4, HW_FOUR(4)
#define HW_SUMS_6 HW_SUMS_5, HW_FOUR(5)
#define HW_SUMS_7 HW_SUMS_6, HW_FOUR(6)
#define HW_SUMS_8 HW_SUMS_7, HW_FOUR(7)
#define HW_SUMS_9 HW_SUMS_8, HW_FOUR(8)
#define HW_SUMS_10 HW_SUMS_9, HW_FOUR(9)
#define HW_SUMS_11 HW_SUMS_10, HW_FOUR(10)
#define HW_SUMS_12 HW_SUMS_11, HW_FOUR(11)
#define HW_WGMMA(bands, width, type)                                                               \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; wgmma.mma_async.sync.aligned.m64n" #width     \
               "k16.f32." type "." type " {" HW_TEXT_##bands "}, {%0, %1, %2, %3}, %4, p, 1, 1, 0;}" \
               : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]), "+l"(descriptor), "+r"(adds),     \
                 HW_SUMS_##bands)
#define HW_WIDTH(bands, width)                                                                     \
  if constexpr (Bands == bands && S == Scalar::kBf16) HW_WGMMA(bands, width, "bf16");              \
  if constexpr (Bands == bands && S != Scalar::kBf16) HW_WGMMA(bands, width, "f16");
// clang-format on

// Starts c = a b^T, or c += a b^T, where each warp has its own a of 16x16. The four share b, whose
// 8x8 blocks lie in shared memory: two for each band, and the bands `BandWords` apart.
template <Scalar S, int BandWords, int Bands, class Four>
HW_INLINE void start_wide_mma(Four (&c)[Bands], Word* a, const Word* b, int adds) {
  const unsigned address = static_cast<unsigned>(__cvta_generic_to_shared(b)) & 0x3ffff;
  // In units of 16 bytes: the start, the step in depth, and the step from band to band.
  unsigned long long descriptor = address / 16 | 8ULL << 16 | BandWords / 4ULL << 32;
  // clang-format off
  HW_WIDTH(1, 8) HW_WIDTH(2, 16) HW_WIDTH(3, 24) HW_WIDTH(4, 32) HW_WIDTH(5, 40) HW_WIDTH(6, 48)
  HW_WIDTH(7, 56) HW_WIDTH(8, 64) HW_WIDTH(9, 72) HW_WIDTH(10, 80) HW_WIDTH(11, 88) HW_WIDTH(12, 96)
  // clang-format on
}

// These go before and after the steps of one product.
HW_INLINE void open_wide_mma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
HW_INLINE void close_wide_mma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

HW_INLINE void finish_wide_mma() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

// Keeps the compiler from moving a register's uses across the instructions above.
HW_INLINE void anchor(float& value) { asm volatile("" : "+f"(value)::"memory"); }
HW_INLINE void anchor(Word& value) { asm volatile("" : "+r"(value)::"memory"); }

// Between writing a table and the barrier before its first use.
HW_INLINE void share_with_wide_mma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace halfwave::ptx

#endif

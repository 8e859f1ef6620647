// Every instruction that the kernels need by name. No toolkit header is included, so NVRTC compiles
// quickly, and the tests can run the kernels on a CPU by replacing this one file.
#ifndef HALFWAVE_PTX_CUH
#define HALFWAVE_PTX_CUH

#include "kernels/core/scalar.h"
#include "kernels/core/tensor_map.h"

#define HW_INLINE __attribute__((always_inline)) inline
#define HW_UNROLL _Pragma("unroll")
#define HW_UNROLL_4 _Pragma("unroll 4")

namespace halfwave::ptx {

HW_INLINE int thread_index() { return threadIdx.x; }
HW_INLINE int block_index() { return blockIdx.x; }

HW_INLINE Word* shared_memory() {
  extern __shared__ __align__(128) Word dynamic_shared[];
  return dynamic_shared;
}

// Every kernel begins with this, for those that start early: see KernelCall. Only a brief one lets
// the next start before its own blocks end, since blocks that wait slow those that work.
//
// Their tensors are still being written when they start, so they have no read-only loads: the
// assembler would be free to lift those above the wait.
#ifdef HW_STARTS_EARLY
HW_INLINE void await_earlier_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
HW_INLINE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
#define HW_READ_ONLY ""
#else
HW_INLINE void await_earlier_kernel() {}
HW_INLINE void let_next_kernel_start() {}
#define HW_READ_ONLY ".nc"
#endif

HW_INLINE void sync_block() { __syncthreads(); }
HW_INLINE void sync_warp() { __syncwarp(); }

HW_INLINE void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Older GPUs compile this header too, for kernels that need no tensor cores.
#if __CUDA_ARCH__ >= 800
HW_INLINE Word warp_max(Word value) { return __reduce_max_sync(~0U, value); }
#endif

HW_INLINE Word ballot(bool vote) { return __ballot_sync(~0U, vote); }
HW_INLINE int count_bits(Word bits) { return __popc(bits); }

HW_INLINE int from_lane(int lane, int value) { return __shfl_sync(~0U, value, lane); }

template <class Value>
HW_INLINE Value shuffle_xor(Value value, int mask) {
  return __shfl_xor_sync(~0U, value, mask);
}

// The compiler would turn a plain product with 2 into an addition, and so into two instructions.
HW_INLINE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
HW_INLINE double multiply_add(double a, double b, double c) { return __fma_rn(a, b, c); }

// The hardware's approximation, and an exact one.
HW_INLINE float square_root(float value) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
  return value;
}
HW_INLINE double square_root(double value) { return sqrt(value); }

HW_INLINE float magnitude(float value) { return fabsf(value); }

// The larger magnitude; a NaN loses.
HW_INLINE float max_magnitude(float peak, float value) { return fmaxf(peak, fabsf(value)); }
HW_INLINE double max_magnitude(double peak, double value) { return fmax(peak, fabs(value)); }

// The same for each half of a pair, with any sign.
template <Scalar S>
HW_INLINE Word max_magnitudes(Word peaks, Word values) {
#if __CUDA_ARCH__ >= 860
  if constexpr (S == Scalar::kBf16) {
    asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(peaks) : "r"(values));
  } else {
    asm("max.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(peaks) : "r"(values));
  }
#else
  if constexpr (S == Scalar::kBf16) {
    asm("{.reg .b32 t; abs.bf16x2 t, %1; max.bf16x2 %0, %0, t;}" : "+r"(peaks) : "r"(values));
  } else {
    asm("{.reg .b32 t; abs.f16x2 t, %1; max.f16x2 %0, %0, t;}" : "+r"(peaks) : "r"(values));
  }
#endif
  return peaks;
}

// Main memory, under a predicate: the compiler would branch around a plain access. A load that is
// not wanted leaves `words` as they were.
#define HW_IF(instruction) "{.reg .pred p; setp.ne.b32 p, %" instruction ";}"

template <int Bytes>
HW_INLINE void load_if(int wanted, Word* words, const void* address) {
  if constexpr (Bytes == 16) {
    asm volatile(HW_IF("4, 0; @p ld.global" HW_READ_ONLY ".v4.b32 {%0, %1, %2, %3}, [%5]")
                 : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                 : "r"(wanted), "l"(address));
  } else if constexpr (Bytes == 8) {
    asm volatile(HW_IF("2, 0; @p ld.global" HW_READ_ONLY ".v2.b32 {%0, %1}, [%3]")
                 : "+r"(words[0]), "+r"(words[1])
                 : "r"(wanted), "l"(address));
  } else if constexpr (Bytes == 4) {
    asm volatile(HW_IF("1, 0; @p ld.global" HW_READ_ONLY ".b32 %0, [%2]")
                 : "+r"(words[0])
                 : "r"(wanted), "l"(address));
  } else {
    asm volatile(HW_IF("1, 0; @p ld.global" HW_READ_ONLY ".u16 %0, [%2]")
                 : "+r"(words[0])
                 : "r"(wanted), "l"(address));
  }
}

// The assembler puts off a read-only load until its use. This one stays before `forget_memory`.
template <int Bytes>
HW_INLINE void load_now(Word* words, const void* address) {
  if constexpr (Bytes == 16) {
    asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(address));
  } else if constexpr (Bytes == 8) {
    asm volatile("ld.global.v2.b32 {%0, %1}, [%2];"
                 : "=r"(words[0]), "=r"(words[1])
                 : "l"(address));
  } else {
    asm volatile("ld.global.b32 %0, [%1];" : "=r"(words[0]) : "l"(address));
  }
}

template <int Bytes>
HW_INLINE void store_if(int wanted, const Word* words, void* address) {
  if constexpr (Bytes == 16) {
    asm volatile(HW_IF("0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}")::"r"(wanted),
                 "l"(address), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
  } else if constexpr (Bytes == 8) {
    asm volatile(HW_IF("0, 0; @p st.global.v2.b32 [%1], {%2, %3}")::"r"(wanted), "l"(address),
                 "r"(words[0]), "r"(words[1]));
  } else if constexpr (Bytes == 4) {
    asm volatile(HW_IF("0, 0; @p st.global.b32 [%1], %2")::"r"(wanted), "l"(address),
                 "r"(words[0]));
  } else {
    asm volatile(HW_IF("0, 0; @p st.global.u16 [%1], %2")::"r"(wanted), "l"(address),
                 "r"(words[0]));
  }
}

HW_INLINE void prefetch_to_l2_if(int wanted, const void* address) {
  asm volatile(HW_IF("0, 0; @p prefetch.global.L2 [%1]")::"r"(wanted), "l"(address));
}

// As integers, magnitudes keep their order, and a NaN is the largest.
HW_INLINE void atomic_max(float* address, Word magnitude) {
  atomicMax(reinterpret_cast<Word*>(address), magnitude);
}

// Returns the count before.
HW_INLINE int atomic_add(int* count, int more) { return atomicAdd(count, more); }
// Orders this thread's accesses, as every other block sees them.
HW_INLINE void fence() { __threadfence(); }

// Copies 16 bytes to shared memory, through no register.
HW_INLINE void start_copy(Word* shared, const Word* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(shared))),
               "l"(global));
}

// The first so many of 16 bytes, and zeros for the rest.
HW_INLINE void start_partial_copy(int bytes, void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                   static_cast<unsigned>(__cvta_generic_to_shared(shared))),
               "l"(global), "r"(bytes));
}

// All 16 bytes, or zeros if the copy is not wanted. What is read once is the first to leave L2.
template <bool ReadOnce>
HW_INLINE void start_copy_or_clear(bool wanted, Word* shared, const void* global) {
  if constexpr (ReadOnce) {
    const auto address = static_cast<unsigned>(__cvta_generic_to_shared(shared));
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(address),
                 "l"(global), "r"(wanted ? 16 : 0), "l"(policy));
  } else {
    start_partial_copy(wanted ? 16 : 0, shared, global);
  }
}

// The same for 4, 8 or 16 bytes.
template <int Bytes>
HW_INLINE void start_copy_of(bool wanted, void* shared, const void* global) {
  if constexpr (Bytes == 16) {
    start_copy_or_clear<false>(wanted, static_cast<Word*>(shared), global);
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(
                     static_cast<unsigned>(__cvta_generic_to_shared(shared))),
                 "l"(global), "n"(Bytes), "r"(wanted ? Bytes : 0));
  }
}

HW_INLINE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int StillPending>
HW_INLINE void finish_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(StillPending) : "memory");
}

HW_INLINE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

HW_INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The same place in the shared memory of another block of the cluster.
HW_INLINE const void* in_block(int rank, const void* own) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(own) : "r"(rank));
  return own;
}

// The blocks of a cluster write into each other's shared memory. A mbarrier is two words that count
// the bytes which have arrived, so no fence is needed: that would wait for main memory too.
HW_INLINE unsigned shared_address(const Word* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// The whole cluster calls this.
template <int Count>
HW_INLINE void init_mbarriers(Word* first) {
  if (threadIdx.x < Count)
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(first + 2 * threadIdx.x)));
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  sync_cluster();
}

HW_INLINE void expect_bytes(Word* mbarrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(mbarrier)),
               "r"(bytes)
               : "memory");
}

// To the places in that block which `target` and `mbarrier` are in this one.
template <int Count>
HW_INLINE void send_words(int block, Word* target, const Word* words, Word* mbarrier) {
  unsigned base;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(base)
      : "r"(shared_address(mbarrier)), "r"(block));
  const unsigned address = base + shared_address(target) - shared_address(mbarrier);
#define HW_SEND "st.async.shared::cluster.mbarrier::complete_tx::bytes"
  if constexpr (Count == 4) {
    asm volatile(HW_SEND ".v4.b32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(address), "r"(base),
                 "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
                 : "memory");
  } else {
    asm volatile(HW_SEND ".v2.b32 [%0], {%2, %3}, [%1];" ::"r"(address), "r"(base), "r"(words[0]),
                 "r"(words[1])
                 : "memory");
  }
}

// `parity` is that of the number of times that the mbarrier has been filled before.
HW_INLINE void await_bytes(Word* mbarrier, int parity) {
  asm volatile(
      "{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
      " @!p bra again;}" ::"r"(shared_address(mbarrier)),
      "r"(parity)
      : "memory");
}

// A warp copies a multiple of 16 aligned bytes from shared memory, in the background from sm_90 on.
// Those who wrote them call `show_to_bulk_stores`, and then sync with it.
HW_INLINE void start_bulk_store(void* global, const Word* shared, int bytes) {
#if __CUDA_ARCH__ >= 900
  // With no branch, the arithmetic around it fills its waits.
  asm volatile(
      "{ .reg .pred p; elect.sync _|p, -1; setp.gt.and.s32 p, %2, 0, p;"
      "@p cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; }" ::"l"(global),
      "r"(shared_address(shared)), "r"(bytes)
      : "memory");
#else
  HW_UNROLL_4
  for (int i = threadIdx.x % 32; i < bytes / 16; i += 32)
    static_cast<int4*>(global)[i] = reinterpret_cast<const int4*>(shared)[i];
#endif
}

// One thread starts copying the map's box at a corner, from sm_90 on. The shared memory is aligned
// to 128 bytes.
HW_INLINE void start_box_load(Word* shared, const TensorMap& map, const int (&corner)[5],
                              Word* mbarrier) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, "
      "%4, %5, %6}], [%7];" ::"r"(shared_address(shared)),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4]),
      "r"(shared_address(mbarrier))
      : "memory");
}

HW_INLINE void start_box_store(const Word* shared, const TensorMap& map, const int (&corner)[5]) {
  asm volatile(
      "cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5, %6}], [%0];" ::
          "r"(shared_address(shared)),
      "l"(&map), "r"(corner[0]), "r"(corner[1]), "r"(corner[2]), "r"(corner[3]), "r"(corner[4])
      : "memory");
}

HW_INLINE void show_to_bulk_stores() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Ends a group of bulk stores. Syncs the warp, once all but the last `StillPending` groups have
// read their shared memory.
template <int StillPending>
HW_INLINE void finish_bulk_stores() {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read %0;" ::"n"(StillPending)
               : "memory");
#endif
  __syncwarp();
}

// Hides how a pointer was made. The compiler would else keep each sum of offsets that is added to
// it in a register of its own, through the whole loop.
HW_INLINE char* opaque(char* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

HW_INLINE int opaque(int number) {
  asm("" : "+r"(number));
  return number;
}

HW_INLINE Word* opaque_shared(Word* pointer) {
  auto address = static_cast<unsigned>(__cvta_generic_to_shared(pointer));
  asm("" : "+r"(address));
  return static_cast<Word*>(__cvta_shared_to_generic(address));
}

// Makes the compiler read shared memory again. It would else keep a loop's tables in registers,
// and spill them. A plain compiler barrier does not reach the assembler.
HW_INLINE void forget_memory() { __syncwarp(); }

// Rounds to nearest. `first` goes to the low half.
template <Scalar S>
HW_INLINE Word pack(float first, float second) {
  Word pair;
  if constexpr (S == Scalar::kBf16) {
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  }
  return pair;
}

template <Scalar S>
HW_INLINE void unpack(Word pair, float& first, float& second) {
  if constexpr (S == Scalar::kBf16) {
    first = __uint_as_float(pair << 16);
    second = __uint_as_float(pair & 0xffff0000U);
  } else {
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(first), "=f"(second)
        : "r"(pair));
  }
}

// The low halves of two words, or their high halves.
HW_INLINE Word gather_halves(Word first, Word second, bool high) {
  return __byte_perm(first, second, high ? 0x7632 : 0x5410);
}

// cos(2 pi turns): the hardware's approximation, and one that is good to fp32's last place.
HW_INLINE float cos_of_turns(float turns) { return __cosf(6.2831853F * (turns - rintf(turns))); }
HW_INLINE float cos_of_turns(double turns) {
  return cospif(static_cast<float>(2 * (turns - rint(turns))));
}

// The hardware's approximations, for angles of up to a turn.
HW_INLINE void cos_and_sin(float radians, float& cosine, float& sine) {
  __sincosf(radians, &sine, &cosine);
}

// Both are good to the last place.
HW_INLINE void cos_and_sin_of_turns(float turns, float& cosine, float& sine) {
  sincospif(2 * turns, &sine, &cosine);
}
HW_INLINE void cos_and_sin_of_turns(double turns, double& cosine, double& sine) {
  sincospi(2 * turns, &sine, &cosine);
}

// An 8x8 block of 16-bit values, in the layout of fragment.cuh.
HW_INLINE Word transpose(Word block) {
  Word transposed;
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(block));
  return transposed;
}

// Loads four such blocks from shared memory. Lane i names row i % 8 of block i / 8.
template <bool Transposed>
HW_INLINE void load_blocks(Word* blocks, const Word* row) {
#define HW_LOAD_BLOCKS(order)                                                              \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])        \
               : "r"(shared_address(row))                                                  \
               : "memory")
  if constexpr (Transposed) {
    HW_LOAD_BLOCKS(".trans");
  } else {
    HW_LOAD_BLOCKS("");
  }
}

// Two blocks, as the first 16 lanes name them.
HW_INLINE void load_two_blocks(Word* blocks, const Word* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(blocks[0]), "=r"(blocks[1])
               : "r"(shared_address(row))
               : "memory");
}

// These move an upper and a lower block, and then the two beside them, `BesideWords` on. A block's
// row is four words.
template <int RowWords, int BesideWords>
HW_INLINE unsigned row_address(const Word* corner) {
  const int lane = threadIdx.x % 32;
  return static_cast<unsigned>(__cvta_generic_to_shared(corner)) +
         4 * (lane % 16 * RowWords + lane / 16 * BesideWords);
}

template <int RowWords, int BesideWords>
HW_INLINE void load_transposed_blocks(Word* blocks, const Word* corner) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
               : "r"(row_address<RowWords, BesideWords>(corner))
               : "memory");
}

template <int RowWords, int BesideWords>
HW_INLINE void store_blocks(const Word* blocks, Word* corner) {
#if __CUDA_ARCH__ >= 900
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                   row_address<RowWords, BesideWords>(corner)),
               "r"(blocks[0]), "r"(blocks[1]), "r"(blocks[2]), "r"(blocks[3])
               : "memory");
#else
  Word* const own = corner + threadIdx.x % 32 / 4 * RowWords + threadIdx.x % 4;
  __syncwarp();
  HW_UNROLL
  for (int i = 0; i < 4; ++i) own[i % 2 * 8 * RowWords + i / 2 * BesideWords] = blocks[i];
#endif
}

// clang-format off
#define HW_MMA_K16(type)                                                                           \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                               \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                            \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define HW_MMA_K8(type)                                                                            \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type ".f32 "                                \
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"                                        \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                             \
      : "r"(a[0]), "r"(a[1]), "r"(b[0]))
// clang-format on

// c += a b^T, where a is 16 x Depth, b is 8 x Depth, and Depth is 8 or 16.
template <Scalar S, int Depth>
HW_INLINE void mma(float* c, const Word* a, const Word* b) {
  if constexpr (S == Scalar::kBf16 && Depth == 16) {
    HW_MMA_K16("bf16");
  } else if constexpr (S == Scalar::kBf16) {
    HW_MMA_K8("bf16");
  } else if constexpr (Depth == 16) {
    HW_MMA_K16("f16");
  } else {
    HW_MMA_K8("f16");
  }
}

// Hopper's products for four warps at once. They run in the background, where mma keeps a warp's
// other instructions waiting. Whoever wrote the shared memory calls `show_to_bulk_stores`.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWarpGroupMma = true;
#else
inline constexpr bool kHasWarpGroupMma = false;
#endif

// Keeps the compiler from moving the use of some sums past the next instruction.
template <int Count>
HW_INLINE void pin(float* sums) {
  HW_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int Count>
HW_INLINE void start_warp_group_mmas(float* sums) {
  pin<Count>(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

template <int Count>
HW_INLINE void finish_warp_group_mmas(float* sums) {
  asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin<Count>(sums);
}

// clang-format off
#define HW_FOUR(i) "+f"(c[i]), "+f"(c[(i) + 1]), "+f"(c[(i) + 2]), "+f"(c[(i) + 3])
#define HW_WGMMA(type)                                                                             \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                         \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"           \
               " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31},"\
               " {%32, %33, %34, %35}, %36, 1, 1, 1, 0;"                                           \
               : HW_FOUR(0), HW_FOUR(4), HW_FOUR(8), HW_FOUR(12), HW_FOUR(16), HW_FOUR(20),        \
                 HW_FOUR(24), HW_FOUR(28)                                                          \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(descriptor))
// clang-format on

// c += a b^T, where each warp has 16 x 16 of a. b is 64 x 16, `offset` words into shared memory:
// four words of each row in turn, and `PlaneWords` on the same of its other eight columns.
template <Scalar S, int PlaneWords>
HW_INLINE void warp_group_mma(float* c, const Word* a, const Word* b, int offset) {
  // The start, and the strides between 8x8 blocks, in units of 16 bytes.
  const Word start = (shared_address(b) >> 4 & 0x3fff) + offset / 4;
  const unsigned long long descriptor = 8ULL << 32 | (start + (PlaneWords / 4 << 16));
  if constexpr (S == Scalar::kBf16) {
    HW_WGMMA("bf16");
  } else {
    HW_WGMMA("f16");
  }
}

}  // namespace halfwave::ptx

#endif

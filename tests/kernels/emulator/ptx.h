// Takes the place of kernels/device/ptx.cuh, so that the kernels' own source runs on a CPU.
#pragma once
#define HALFWAVE_PTX_CUH

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>
#include <numbers>
#include <vector>

#include "kernels/core/format.h"
#include "kernels/core/scalar.h"
#include "kernels/core/tensor_map.h"
#include "tests/kernels/emulator/threads.h"

#define HW_INLINE inline
#define HW_UNROLL
#define HW_UNROLL_4

namespace halfwave::ptx {

inline emulator::Block& block() { return *emulator::Block::current; }

inline int thread_index() { return block().thread(); }
inline int block_index() { return block().index(); }
inline Word* shared_memory() { return block().shared(block().rank()); }
inline void sync_block() { block().sync(0, block().threads()); }
inline void sync_warp() { block().exchange({}); }
inline void sync_threads(int barrier, int threads) { block().sync(barrier, threads); }

inline Word warp_max(Word value) { return std::ranges::max(block().exchange({value}))[0]; }

inline Word ballot(bool vote) {
  Word votes = 0;
  for (const auto& lane : block().exchange({vote})) votes = votes >> 1 | lane[0] << 31;
  return votes;
}
inline int count_bits(Word bits) { return std::popcount(bits); }

inline int from_lane(int lane, int value) {
  return static_cast<int>(block().exchange({static_cast<Word>(value)})[lane][0]);
}

template <class Value>
Value shuffle_xor(Value value, int mask) {
  auto words = std::bit_cast<std::array<Word, sizeof(Value) / 4>>(value);
  for (Word& word : words) word = block().exchange({word})[(thread_index() % 32) ^ mask][0];
  return std::bit_cast<Value>(words);
}

template <int Bytes>
void load_if(bool wanted, Word* words, const void* address) {
  if (!wanted) return;
  if (reinterpret_cast<uintptr_t>(address) % Bytes != 0) std::abort();
  words[0] = 0;
  std::memcpy(words, address, Bytes);
}

template <int Bytes>
void load_now(Word* words, const void* address) {
  load_if<Bytes>(true, words, address);
}

template <int Bytes>
void store_if(bool wanted, const Word* words, void* address) {
  if (!wanted) return;
  if (reinterpret_cast<uintptr_t>(address) % Bytes != 0) std::abort();
  std::memcpy(address, words, Bytes);
}

inline void prefetch_to_l2_if(bool /*wanted*/, const void* /*address*/) {}

inline void start_copy(Word* shared, const Word* global) { std::copy_n(global, 4, shared); }
template <bool ReadOnce>
void start_copy_or_clear(bool wanted, Word* shared, const void* global) {
  std::fill_n(shared, 4, 0);
  load_if<16>(wanted, shared, global);
}
template <int Bytes>
void start_copy_of(bool wanted, void* shared, const void* global) {
  if (reinterpret_cast<uintptr_t>(shared) % Bytes != 0) std::abort();
  std::memset(shared, 0, Bytes);
  load_if<Bytes>(wanted, static_cast<Word*>(shared), global);
}
inline void start_partial_copy(int bytes, void* shared, const void* global) {
  if ((reinterpret_cast<uintptr_t>(shared) | reinterpret_cast<uintptr_t>(global)) % 16 != 0)
    std::abort();
  std::memset(shared, 0, 16);
  std::memcpy(shared, global, bytes);
}
inline void end_copy_group() {}
template <int StillPending>
void finish_copy_groups() {}
inline void finish_copies() {}

inline void sync_cluster() { block().sync_cluster(); }
inline const void* in_block(int rank, const void* own) {
  return block().shared(rank) + (static_cast<const Word*>(own) - shared_memory());
}

// A mbarrier holds the bytes that are still due, plus kUnannounced until they are expected, and the
// number of times that it has been filled.
inline constexpr Word kUnannounced = 1U << 30;

inline void count_bytes(Word* mbarrier, Word change) {
  mbarrier[0] += change;
  if (mbarrier[0] != 0) return;
  mbarrier[0] = kUnannounced;
  ++mbarrier[1];
}

template <int Count>
void init_mbarriers(Word* first) {
  if (thread_index() < 2 * Count)
    first[thread_index()] = thread_index() % 2 == 0 ? kUnannounced : 0;
  block().sync_cluster();
}

inline void expect_bytes(Word* mbarrier, int bytes) { count_bytes(mbarrier, bytes - kUnannounced); }

template <int Count>
void send_words(int rank, const Word* target, const Word* words, const Word* mbarrier) {
  Word* const shared = block().shared(rank);
  if ((target - shared_memory()) % Count != 0) std::abort();
  std::copy_n(words, Count, shared + (target - shared_memory()));
  count_bytes(shared + (mbarrier - shared_memory()), -4 * Count);
}

inline void await_bytes(const Word* mbarrier, Word parity) {
  block().wait_until([&] { return mbarrier[1] % 2 != parity; });
}

// A bulk store is made as late as it may be, so a missing wait gives wrong results.
struct BulkStore {
  void* global;
  const Word* shared;
  int bytes;
  int groups_ended = 0;
};

inline std::vector<BulkStore>& bulk_stores() {
  static thread_local std::map<int, std::vector<BulkStore>> by_thread;
  return by_thread[thread_index()];
}

inline void start_bulk_store(void* global, const Word* shared, int bytes) {
  if (bytes <= 0) return;
  if ((reinterpret_cast<uintptr_t>(global) | bytes) % 16 != 0) std::abort();
  if (thread_index() % 32 == 0) bulk_stores().push_back({global, shared, bytes});
}

// Visits each run of a box's first axis with its bytes inside the tensor. Returns the box's bytes.
template <class Visit>
int for_each_run(const Word* shared, const TensorMap& map, const int (&corner)[5], Visit visit) {
  if ((shared - shared_memory()) % 32 != 0) std::abort();
  const int run = 2 * static_cast<int>(map.box[0]);
  for (int index = 0;; ++index) {
    char* global = static_cast<char*>(map.data) + ptrdiff_t{2} * corner[0];
    int inside = std::clamp(2 * (static_cast<int>(map.sizes[0]) - corner[0]), 0, run);
    unsigned rest = index;
    for (int axis = 1; axis < TensorMap::kAxes; ++axis) {
      const unsigned count = (map.box[axis] - 1) / map.steps[axis] + 1;
      const unsigned at = corner[axis] + rest % count * map.steps[axis];
      rest /= count;
      if (at >= map.sizes[axis]) inside = 0;
      if (inside > 0) global += at * map.stride_bytes[axis - 1];
    }
    if (rest > 0) return index * run;
    block().check_shared(shared + index * run / 4, run / 4);
    visit(index * run / 4, global, inside);
  }
}

inline void start_box_load(Word* shared, const TensorMap& map, const int (&corner)[5],
                           Word* mbarrier) {
  count_bytes(mbarrier, -for_each_run(shared, map, corner, [&](int word, char* global, int bytes) {
                std::fill_n(shared + word, map.box[0] / 2, 0);
                std::memcpy(shared + word, global, bytes);
              }));
}

inline void start_box_store(const Word* shared, const TensorMap& map, const int (&corner)[5]) {
  for_each_run(shared, map, corner, [&](int word, char* global, int bytes) {
    bulk_stores().push_back({global, shared + word, bytes});
  });
}

inline void show_to_bulk_stores() {}

template <int StillPending>
void finish_bulk_stores() {
  for (BulkStore& store : bulk_stores()) {
    if (++store.groups_ended > StillPending) std::memcpy(store.global, store.shared, store.bytes);
  }
  std::erase_if(bulk_stores(), [](const auto& store) { return store.groups_ended > StillPending; });
  sync_warp();
}

inline void forget_memory() {}
inline void await_earlier_kernel() {}
inline void let_next_kernel_start() {}
inline Word* opaque_shared(Word* pointer) { return pointer; }
inline char* opaque(char* pointer) { return pointer; }
inline int opaque(int number) { return number; }

inline float multiply_add(float a, float b, float c) { return std::fma(a, b, c); }
inline double multiply_add(double a, double b, double c) { return std::fma(a, b, c); }
template <class Real>
Real square_root(Real value) {
  return std::sqrt(value);
}
inline void atomic_max(float* address, Word magnitude) {
  *address = std::bit_cast<float>(std::max(std::bit_cast<Word>(*address), magnitude));
}
inline int atomic_add(int* count, int more) { return std::exchange(*count, *count + more); }
inline void fence() {}
inline float magnitude(float value) { return std::abs(value); }
template <class Real>
Real max_magnitude(Real peak, Real value) {
  return std::fmax(peak, std::abs(value));
}

template <Scalar S>
Word narrow(float value) {
  static const Rounding<float> round = (S == Scalar::kBf16 ? kBf16 : kFp16).rounding<float>();
  if (std::isnan(value)) return 0x7fff;
  if constexpr (S == Scalar::kBf16) return std::bit_cast<Word>(round(value)) >> 16;
  const Word sign = std::signbit(value) ? 0x8000 : 0;
  // The factor moves fp16's exponents, subnormals too, to the bottom of fp32's.
  const Word bits = std::bit_cast<Word>(std::abs(round(value)) * 0x1p-112F) >> 13;
  return sign | std::min(bits, 0x7c00U);
}

template <Scalar S>
float widen(Word half) {
  if constexpr (S == Scalar::kBf16) return std::bit_cast<float>(half << 16);
  const Word bits = (half & 0x8000) << 16 | (half & 0x7fff) << 13;
  if ((half & 0x7c00) == 0x7c00) return std::bit_cast<float>(bits | 0x7f800000);
  return std::bit_cast<float>(bits) * 0x1p112F;
}

template <Scalar S>
Word pack(float first, float second) {
  return narrow<S>(first) | narrow<S>(second) << 16;
}

template <Scalar S>
void unpack(Word pair, float& first, float& second) {
  first = widen<S>(pair & 0xffff);
  second = widen<S>(pair >> 16);
}

template <Scalar S>
Word max_magnitudes(Word peaks, Word values) {
  return pack<S>(max_magnitude(widen<S>(peaks & 0xffff), widen<S>(values & 0xffff)),
                 max_magnitude(widen<S>(peaks >> 16), widen<S>(values >> 16)));
}

inline Word gather_halves(Word first, Word second, bool high) {
  return high ? first >> 16 | (second & 0xffff0000U) : (first & 0xffff) | second << 16;
}

inline float cos_of_turns(double turns) {
  return static_cast<float>(std::cos(2 * std::numbers::pi * turns));
}

inline void cos_and_sin(float radians, float& cosine, float& sine) {
  cosine = std::cos(radians);
  sine = std::sin(radians);
}

template <class Real>
void cos_and_sin_of_turns(Real turns, Real& cosine, Real& sine) {
  cosine = static_cast<Real>(std::cos(2 * std::numbers::pi_v<long double> * turns));
  sine = static_cast<Real>(std::sin(2 * std::numbers::pi_v<long double> * turns));
}

inline Word transpose(Word own) {
  const auto& lanes = block().exchange({own});
  const int lane = thread_index() % 32;
  const int holder = 8 * (lane % 4) + lane / 8;
  return gather_halves(lanes[holder][0], lanes[holder + 4][0], lane / 4 % 2 == 1);
}

template <bool Transposed>
void load_blocks(Word* blocks, const Word* row) {
  if (reinterpret_cast<uintptr_t>(row) % 16 != 0) std::abort();
  block().check_shared(row, 4);
  const int lane = thread_index() % 32;
  const auto rows = block().exchange({row[0], row[1], row[2], row[3]});
  for (int i = 0; i < 4; ++i) {
    blocks[i] = rows[8 * i + lane / 4][lane % 4];
    if (Transposed) blocks[i] = transpose(blocks[i]);
  }
}

inline void load_two_blocks(Word* blocks, const Word* row) {
  Word all[4];
  load_blocks<false>(all, row);
  blocks[0] = all[0];
  blocks[1] = all[1];
}

template <int RowWords, int BesideWords>
int block_word(int i) {
  return (i % 2 * 8 + thread_index() % 32 / 4) * RowWords + i / 2 * BesideWords +
         thread_index() % 4;
}

template <int RowWords, int BesideWords>
void load_transposed_blocks(Word* blocks, const Word* corner) {
  for (int i = 0; i < 4; ++i) blocks[i] = transpose(corner[block_word<RowWords, BesideWords>(i)]);
}

template <int RowWords, int BesideWords>
void store_blocks(const Word* blocks, Word* corner) {
  for (int i = 0; i < 4; ++i) corner[block_word<RowWords, BesideWords>(i)] = blocks[i];
}

template <Scalar S, int Depth>
void mma(float* c, const Word* a, const Word* b) {
  // This is compiled with no optimisation, so each lane widens its own, and the loop has no calls.
  std::array<float, 12> own{};
  for (int i = 0; i < Depth / 4; ++i) unpack<S>(a[i], own[2 * i], own[2 * i + 1]);
  for (int i = 0; i < Depth / 8; ++i) unpack<S>(b[i], own[8 + 2 * i], own[9 + 2 * i]);
  float lanes[32][12];
  std::memcpy(lanes, block().exchange(std::bit_cast<emulator::Block::Candidate>(own)).data(),
              sizeof lanes);
  const int lane = thread_index() % 32;
  for (int i = 0; i < 4; ++i) {
    const int row = lane / 4;
    const int column = 2 * (lane % 4) + i % 2;
    double sum = c[i];
    for (int k = 0; k < Depth; ++k) {
      sum += double{lanes[4 * row + k % 8 / 2][k / 8 * 4 + i / 2 * 2 + k % 2]} *
             lanes[4 * column + k % 8 / 2][8 + k / 8 * 2 + k % 2];
    }
    c[i] = static_cast<float>(sum);
  }
}

inline constexpr bool kHasWarpGroupMma = true;

template <int Count>
void start_warp_group_mmas(float* /*sums*/) {}
template <int Count>
void finish_warp_group_mmas(float* /*sums*/) {}

template <Scalar S, int PlaneWords>
void warp_group_mma(float* c, const Word* a, const Word* b, int offset) {
  b += offset;
  block().check_shared(b, PlaneWords + 4 * 64);
  for (int i = 0; i < 8; ++i) {
    const Word* const own = b + 32 * i + thread_index() % 32;
    mma<S, 16>(c + 4 * i, a, std::array{own[0], own[PlaneWords]}.data());
  }
}

}  // namespace halfwave::ptx

// The one primitive: C = A B^T on matrices spread over a warp's registers.
//
// A matrix is cut into 8x8 blocks, and lane 4g + t holds row g, columns 2t and 2t + 1 of each, in
// one word. That is mma's layout for A, for B and for C alike, so one stage's result is the next
// one's operand with no shuffle.
#pragma once

#include "kernels/device/ptx.cuh"

namespace halfwave {

HW_INLINE int lane() { return ptx::thread_index() % 32; }

// Words that one instruction moves.
template <int N>
struct alignas(4 * N) Vector {
  Word word[N];
};

template <int N>
HW_INLINE void load_words(Word* words, const void* address) {
  const Vector<N> vector = *static_cast<const Vector<N>*>(address);
  HW_UNROLL
  for (int i = 0; i < N; ++i) words[i] = vector.word[i];
}

template <int N>
HW_INLINE void store_words(const Word* words, void* address) {
  Vector<N> vector;
  HW_UNROLL
  for (int i = 0; i < N; ++i) vector.word[i] = words[i];
  *static_cast<Vector<N>*>(address) = vector;
}

// Where a fragment lies. Each lane has `count` neighbouring words of it, then the next lane.
struct InShared {
  Word* start;
  int offset;

  HW_INLINE Word* own(int count) const {
    return ptx::opaque_shared(start + count * lane()) + offset;
  }
};

struct InTable {
  const Word* start;

  HW_INLINE const Word* own(int count) const { return start + count * lane(); }
};

// A lane's part of a 16x8 result: two columns of row g, then of row g + 8.
struct Accumulator {
  static constexpr int kWords = 32 * 4;

  float at[4] = {};

  HW_INLINE void load(InShared place) {
    Word words[4];
    load_words<4>(words, place.own(4));
    HW_UNROLL
    for (int i = 0; i < 4; ++i) at[i] = __builtin_bit_cast(float, words[i]);
  }

  HW_INLINE void store(Word* own) const {
    Word words[4];
    HW_UNROLL
    for (int i = 0; i < 4; ++i) words[i] = __builtin_bit_cast(Word, at[i]);
    store_words<4>(words, own);
  }

  HW_INLINE void store(InShared place) const { store(place.own(4)); }
};

// A lane's part of N blocks.
template <Scalar S, int N>
struct Fragment {
  static constexpr int kParts = S == Scalar::kSplit ? 2 : 1;
  static constexpr int kWords = 32 * kParts * N;

  Word part[kParts][N];

  HW_INLINE void set(int block, float first, float second) {
    part[0][block] = ptx::pack<S>(first, second);
    if constexpr (S == Scalar::kSplit) {
      float high_first, high_second;
      ptx::unpack<S>(part[0][block], high_first, high_second);
      part[1][block] = ptx::pack<S>(first - high_first, second - high_second);
    }
  }

  // Two blocks, one above the other.
  HW_INLINE void set_pair(int pair, const Accumulator& sums) {
    set(2 * pair, sums.at[0], sums.at[1]);
    set(2 * pair + 1, sums.at[2], sums.at[3]);
  }

  template <int M>
  HW_INLINE void insert(int first_block, const Fragment<S, M>& blocks) {
    HW_UNROLL
    for (int i = 0; i < kParts * M; ++i)
      part[i / M][first_block + i % M] = blocks.part[i / M][i % M];
  }

  // In memory the lanes' words are interleaved in fours, then a two, then a one: every access is as
  // wide as it can be and meets no bank conflict.
  template <int First = 0, class Place>
  HW_INLINE void load(Place place) {
    if constexpr (First < kParts * N) {
      constexpr int kCount = fragment_run(N - First % N);
      load_words<kCount>(part[First / N] + First % N, place.own(kCount) + 32 * First);
      load<First + kCount>(place);
    }
  }

  template <int First = 0>
  HW_INLINE void store(InShared place) const {
    if constexpr (First < kParts * N) {
      constexpr int kCount = fragment_run(N - First % N);
      store_words<kCount>(part[First / N] + First % N, place.own(kCount) + 32 * First);
      store<First + kCount>(place);
    }
  }
};

// 16 rows of a matrix, as mma's A: the upper and the lower block of each 8 columns in turn.
template <Scalar S, int Columns>
using FragmentA = Fragment<S, Columns / 4>;

// 8 rows of a matrix, as mma's B.
template <Scalar S, int Columns>
using FragmentB = Fragment<S, Columns / 8>;

// The products load_a(i) load_b(i)^T for `Group` values of i from `first` on, as far as `Count`.
// Their steps are interleaved: an mma cannot start until the last one into the same sums has ended.
template <int Group, int Count>
struct Products {
  Accumulator at[Group];

  template <class LoadA, class LoadB>
  HW_INLINE Products(int first, LoadA load_a, LoadB load_b) {
    decltype(load_a(0)) a[Group];
    decltype(load_b(0)) b[Group];
    HW_UNROLL
    for (int i = 0; i < Group; ++i) {
      a[i] = load_a(lesser(first + i, Count - 1));
      b[i] = load_b(lesser(first + i, Count - 1));
    }
    multiply(a, b);
  }

 private:
  template <Scalar S, int Blocks>
  HW_INLINE void multiply(const Fragment<S, 2 * Blocks> (&a)[Group],
                          const Fragment<S, Blocks> (&b)[Group]) {
    // Of split operands: low times high, high times low, and last the large term.
    HW_UNROLL
    for (int term = S == Scalar::kSplit ? 2 : 0; term >= 0; --term) {
      HW_UNROLL
      for (int k = 0; k < Blocks; k += 2) {
        HW_UNROLL
        for (int i = 0; i < Group; ++i) {
          const Word* left = a[i].part[term / 2] + 2 * k;
          const Word* right = b[i].part[term % 2] + k;
          k + 1 < Blocks ? ptx::mma<S, 16>(at[i].at, left, right)
                         : ptx::mma<S, 8>(at[i].at, left, right);
        }
      }
    }
  }
};

// Calls `use(i, load_a(i) load_b(i)^T)` for each i below `Count`.
template <int Count, int Group, class LoadA, class LoadB, class Use>
HW_INLINE void for_each_product(LoadA load_a, LoadB load_b, Use use) {
  HW_UNROLL
  for (int first = 0; first < Count; first += Group) {
    const Products<Group, Count> products(first, load_a, load_b);
    HW_UNROLL
    for (int i = 0; i < Group; ++i) {
      if (first + i < Count) use(first + i, products.at[i]);
    }
  }
}

// `Count` fragments that live in registers if `InRegisters`, and else in memory, where warps share
// them. In registers, they must be indexed by constants.
template <class Element, int Count, bool InRegisters>
class FragmentArray {
 public:
  HW_INLINE explicit FragmentArray(Word* memory = nullptr) : memory_(memory) {}

  HW_INLINE Element get(int index) const {
    if constexpr (InRegisters) {
      return registers_[index];
    } else {
      Element fragment;
      fragment.load(InShared{memory_, index * Element::kWords});
      return fragment;
    }
  }

  HW_INLINE void put(int index, const Element& fragment) {
    if constexpr (InRegisters) {
      registers_[index] = fragment;
    } else {
      fragment.store({memory_, index * Element::kWords});
    }
  }

  // Takes a table's fragments from `first` on. If the array is shared, the whole block copies all
  // `Total` of them, and must then finish its copies and sync.
  template <int Threads, int Total = Count>
  HW_INLINE void fill(const Word* table, int first = 0) {
    if constexpr (InRegisters) {
      HW_UNROLL
      for (int i = 0; i < Count; ++i)
        registers_[i].load(InTable{table + (first + i) * Element::kWords});
    } else {
      HW_UNROLL
      for (int start = 0; start < Total * Element::kWords; start += 4 * Threads) {
        const int at = start + 4 * ptx::thread_index();
        if (at < Total * Element::kWords) ptx::start_copy(memory_ + at, table + at);
      }
      memory_ += first * Element::kWords;
    }
  }

 private:
  Element registers_[InRegisters ? Count : 1];
  Word* memory_;
};

// A table read in place, by code that runs once.
template <class Element>
struct Table {
  const Word* words;

  HW_INLINE Element get(int index) const {
    Element fragment;
    fragment.load(InTable{words + index * Element::kWords});
    return fragment;
  }
};

}  // namespace halfwave

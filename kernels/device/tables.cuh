// Constant matrices that a block makes in its own shared memory.
#pragma once

#include "kernels/device/fragment.cuh"

namespace halfwave {

// Of exp(-2 pi i (frequency + phase) position / Points), the real part if `part` is 0 and the
// imaginary part if it is 1. It errs by under 2^-18 for a phase in fp32, and 2^-21 for one in fp64.
template <int Points, class Real>
HW_INLINE float wave(int frequency, Real phase, int position, int part) {
  const unsigned whole = static_cast<unsigned>(frequency * position + (4 + part) * Points / 4);
  const Real turns = (Real(whole % Points) + phase * Real(position)) * (Real(1) / Points);
  return ptx::cos_of_turns(turns);
}

// The block writes `Count` warp tiles (of height 16) or row blocks (8) of entry(fragment, row,
// column), as Fragment::load reads them.
template <Scalar S, int Height, int Width, int Count, int Threads, class Entry>
HW_INLINE void write_table(Word* memory, Entry entry) {
  constexpr int kStacked = Height / 8;
  constexpr int kBlocks = kStacked * Width / 8;
  constexpr int kRun = fragment_run(kBlocks);
  static_assert(kBlocks % kRun == 0);
  HW_UNROLL_4
  for (unsigned i = ptx::thread_index(); i < Count * kBlocks * 32; i += Threads) {
    const int fragment = i / (32 * kBlocks);
    const int word = i % (32 * kBlocks);
    const int holder = word / kRun % 32;
    const int block = word / (32 * kRun) * kRun + word % kRun;
    const int row = 8 * (block % kStacked) + holder / 4;
    const int column = 8 * (block / kStacked) + 2 * (holder % 4);
    Fragment<S, 1> pair;
    pair.set(0, entry(fragment, row, column), entry(fragment, row, column + 1));
    HW_UNROLL
    for (int part = 0; part < pair.kParts; ++part)
      memory[(fragment * pair.kParts + part) * 32 * kBlocks + word] = pair.part[part][0];
  }
}

// The same for fragments that stay in fp32, as Accumulator::load reads them.
template <int Count, int Threads, class Entry>
HW_INLINE void write_fp32_table(Word* memory, Entry entry) {
  HW_UNROLL_4
  for (unsigned i = ptx::thread_index(); i < Count * Accumulator::kWords; i += Threads) {
    const int holder = i / 4 % 32;
    const float value =
        entry(i / Accumulator::kWords, holder / 4 + i % 4 / 2 * 8, holder % 4 * 2 + i % 2);
    memory[i] = __builtin_bit_cast(Word, value);
  }
}

// An array of what was written at `memory`.
template <class Element, int Count, bool InRegisters>
HW_INLINE FragmentArray<Element, Count, InRegisters> load_array(Word* memory) {
  FragmentArray<Element, Count, InRegisters> array(memory);
  if constexpr (InRegisters) {
    const FragmentArray<Element, Count, false> written(memory);
    HW_UNROLL
    for (int i = 0; i < Count; ++i) array.put(i, written.get(i));
  }
  return array;
}

}  // namespace halfwave

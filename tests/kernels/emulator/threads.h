// Runs the threads of one CUDA block as fibers on the CPU.
#pragma once

#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

namespace halfwave::emulator {

class Block {
 public:
  static inline Block* current = nullptr;

  // Shared memory starts as NaNs, so that reading what nobody wrote shows in the results.
  Block(int index, int threads, int shared_bytes)
      : index(index), shared(shared_bytes / 4, ~0U), fibers_(threads), warps_(threads / 32) {}

  // One warp runs on until it must wait for another, so a missing barrier gives wrong results.
  // `backwards` makes the last warp the one that runs ahead.
  void run(const std::function<void()>& kernel, bool backwards) {
    current = this;
    kernel_ = &kernel;
    for (Fiber& fiber : fibers_) {
      getcontext(&fiber.context);
      fiber.context.uc_stack = {fiber.stack.data(), 0, fiber.stack.size()};
      fiber.context.uc_link = &scheduler_;
      makecontext(&fiber.context, &enter, 0);
    }
    const int warps = static_cast<int>(warps_.size());
    while (finished_ < threads()) {
      const long before = progress_;
      for (int i = 0; i < warps; ++i) run_warp(backwards ? warps - 1 - i : i);
      if (progress_ == before) {
        std::fputs("the emulated block is deadlocked\n", stderr);
        std::abort();
      }
    }
  }

  [[nodiscard]] int threads() const { return static_cast<int>(fibers_.size()); }

  void sync(int barrier, int count) { wait(barriers_.at(barrier), count); }

  using Offer = std::array<unsigned, 6>;

  // Every lane of the warp offers some words, and sees all lanes'.
  const std::array<Offer, 32>& exchange(const Offer& own) {
    Warp& warp = warps_[thread / 32];
    std::array<Offer, 32>& offers = warp.offers[warp.barrier.round % 2];
    offers[thread % 32] = own;
    wait(warp.barrier, 32);
    return offers;
  }

  int index;
  int thread = 0;
  std::vector<unsigned> shared;

 private:
  struct Fiber {
    ucontext_t context{};
    std::vector<char> stack = std::vector<char>(1 << 17);
    bool done = false;
  };
  struct Barrier {
    int arrived = 0;
    long round = 0;
  };
  struct Warp {
    Barrier barrier;
    std::array<std::array<Offer, 32>, 2> offers{};
  };

  static void enter() {
    (*current->kernel_)();
    current->fibers_[current->thread].done = true;
    ++current->finished_;
    ++current->progress_;
  }

  void run_warp(int warp) {
    for (long before = -1; before != progress_;) {
      before = progress_;
      for (thread = 32 * warp; thread < 32 * warp + 32; ++thread) {
        if (!fibers_[thread].done) swapcontext(&scheduler_, &fibers_[thread].context);
      }
    }
  }

  void wait(Barrier& barrier, int count) {
    const long round = barrier.round;
    ++progress_;
    if (++barrier.arrived == count) barrier = {0, round + 1};
    while (barrier.round == round) swapcontext(&fibers_[thread].context, &scheduler_);
  }

  std::vector<Fiber> fibers_;
  std::vector<Warp> warps_;
  std::array<Barrier, 16> barriers_{};
  ucontext_t scheduler_{};
  const std::function<void()>* kernel_ = nullptr;
  int finished_ = 0;
  long progress_ = 0;
};

}  // namespace halfwave::emulator

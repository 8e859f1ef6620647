// Runs the threads of one CUDA block, or of one cluster of them, as fibers on the CPU.
#pragma once

#include <ucontext.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace halfwave::emulator {

class Block {
 public:
  static inline Block* current = nullptr;

  // Shared memory starts as NaNs, so that reading what nobody wrote shows in the results.
  Block(int first_index, int threads, int shared_bytes, int cluster = 1)
      : first_index_(first_index),
        threads_(threads),
        members_(cluster, {std::vector<unsigned>(shared_bytes / 4, ~0U)}),
        fibers_(size_t{1} * cluster * threads),
        warps_(fibers_.size() / 32) {}

  // One warp runs on until it must wait for another, so a missing barrier gives wrong results.
  // `backwards` makes the last warp the one that runs ahead.
  void run(const std::function<void()>& kernel, bool backwards) {
    current = this;
    kernel_ = &kernel;
    reserve_stacks();
    const int warps = static_cast<int>(warps_.size());
    while (finished_ < 32 * warps) {
      const long before = progress_;
      for (int i = 0; i < warps; ++i) run_warp(backwards ? warps - 1 - i : i);
      if (progress_ == before) {
        std::fputs("the emulated block is deadlocked\n", stderr);
        std::abort();
      }
    }
  }

  [[nodiscard]] int threads() const { return threads_; }
  [[nodiscard]] int thread() const { return fiber_ % threads_; }
  [[nodiscard]] int rank() const { return fiber_ / threads_; }
  [[nodiscard]] int index() const { return first_index_ + rank(); }
  [[nodiscard]] unsigned* shared(int rank) { return members_.at(rank).shared.data(); }

  void check_shared(const unsigned* first, int words) {
    const std::vector<unsigned>& all = members_[rank()].shared;
    if (first < all.data() || first + words > all.data() + all.size()) std::abort();
  }

  void sync(int barrier, int count) { wait(members_[rank()].barriers.at(barrier), count); }
  void sync_cluster() { wait(cluster_barrier_, static_cast<int>(fibers_.size())); }

  template <class Ready>
  void wait_until(Ready ready) {
    ++progress_;
    while (!ready()) pause();
    ++progress_;
  }

  using Candidate = std::array<unsigned, 12>;

  // Every lane of the warp offers some words, and sees all lanes'.
  const std::array<Candidate, 32>& exchange(const Candidate& own) {
    Warp& warp = warps_[fiber_ / 32];
    std::array<Candidate, 32>& maxima = warp.maxima[warp.barrier.round % 2];
    maxima[fiber_ % 32] = own;
    wait(warp.barrier, 32);
    return maxima;
  }

 private:
  using Resume = std::array<void*, 5>;
  using Stack = std::array<char, 1 << 17>;

  struct Fiber {
    Resume resume{};
    bool started = false;
    bool done = false;
  };
  struct Barrier {
    int arrived = 0;
    long round = 0;
  };
  struct Member {
    std::vector<unsigned> shared;
    std::array<Barrier, 16> barriers{};
  };
  struct Warp {
    Barrier barrier;
    std::array<std::array<Candidate, 32>, 2> maxima{};
  };

  static void enter() {
    (*current->kernel_)();
    current->fibers_[current->fiber_].done = true;
    ++current->finished_;
    ++current->progress_;
    jump(current->scheduler_);
  }

  // Blocks share them, and they are never cleared: touching fresh pages takes long.
  void reserve_stacks() const {
    if (stack_count_ >= fibers_.size()) return;
    stack_count_ = fibers_.size();
    stacks_ = std::make_unique_for_overwrite<Stack[]>(stack_count_);
  }

  // swapcontext would make a system call at each switch.
  [[gnu::noinline]] static void jump(Resume& to) { __builtin_longjmp(to.data(), 1); }

  void resume(Fiber& fiber) {
    if (__builtin_setjmp(scheduler_.data()) != 0) return;
    if (std::exchange(fiber.started, true)) jump(fiber.resume);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {stacks_[fiber_].data(), 0, sizeof(Stack)};
    context.uc_link = nullptr;
    makecontext(&context, &enter, 0);
    setcontext(&context);
  }

  void pause() {
    if (__builtin_setjmp(fibers_[fiber_].resume.data()) == 0) jump(scheduler_);
  }

  void run_warp(int warp) {
    for (long before = -1; before != progress_;) {
      before = progress_;
      for (fiber_ = 32 * warp; fiber_ < 32 * warp + 32; ++fiber_) {
        if (!fibers_[fiber_].done) resume(fibers_[fiber_]);
      }
    }
  }

  void wait(Barrier& barrier, int count) {
    const long round = barrier.round;
    if (++barrier.arrived == count) barrier = {0, round + 1};
    wait_until([&] { return barrier.round != round; });
  }

  static inline std::unique_ptr<Stack[]> stacks_;
  static inline size_t stack_count_ = 0;

  int first_index_;
  int threads_;
  int fiber_ = 0;
  std::vector<Member> members_;
  std::vector<Fiber> fibers_;
  std::vector<Warp> warps_;
  Barrier cluster_barrier_;
  Resume scheduler_{};
  const std::function<void()>* kernel_ = nullptr;
  int finished_ = 0;
  long progress_ = 0;
};

}  // namespace halfwave::emulator

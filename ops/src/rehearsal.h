// Finds the kernels that a call needs by going through it without its launches, so that they can be
// compiled side by side, or ahead of time.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#include <optional>
#include <utility>
#include <vector>

#include "kernels/core/device.h"
#include "kernels/core/kernel_call.h"

namespace halfwave {

// Watches its thread's launches. It begins at the first whose kernel has yet to be loaded: from
// there on they are noted and not made, so the results are worthless, and must not be kept.
class Rehearsal {
 public:
  Rehearsal() : outer_(std::exchange(current_, this)) {}
  // This one begins at once, and meta tensors stand for the card's.
  explicit Rehearsal(const Device& card);
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal() { current_ = outer_; }

  [[nodiscard]] static Rehearsal* current() { return current_; }
  [[nodiscard]] static bool has_begun() { return current_ != nullptr && current_->device_; }
  // That which meta tensors stand for now, if any.
  [[nodiscard]] static std::optional<Device> card() {
    return current_ != nullptr ? current_->card_ : std::nullopt;
  }

  void note(const KernelCall& call, c10::Device device);
  [[nodiscard]] const std::vector<KernelCall>& calls() const { return calls_; }

  // Compiles them all, and loads them if there is a GPU. On one, failures wait for the launch.
  void compile();

  // For work whose launches must be made, whatever its caller is doing.
  class Pause {
   public:
    Pause() : outer_(std::exchange(current_, nullptr)) {}
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause() { current_ = outer_; }

   private:
    Rehearsal* outer_;
  };

 private:
  static thread_local Rehearsal* current_;
  Rehearsal* outer_;
  std::optional<Device> card_;
  std::optional<c10::Device> device_;
  std::vector<KernelCall> calls_;
};

// Runs `work`, which must change nothing but its result. If a kernel is missing, that run becomes a
// rehearsal, and another follows when all have been compiled.
template <class Work>
auto with_all_kernels(Work work) {
  if (Rehearsal::current() == nullptr) {
    Rehearsal rehearsal;
    auto result = work();
    if (!Rehearsal::has_begun()) return result;
    rehearsal.compile();
  }
  return work();
}

// The same for a forward pass, whose rehearsal goes on to `backward(output)`.
template <class Forward, class Backward>
auto with_all_kernels(Forward forward, Backward backward) {
  return with_all_kernels([&] {
    auto output = forward();
    try {
      if (Rehearsal::has_begun()) backward(output);
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the real one will tell.
    }
    return output;
  });
}

// Whether a tensor has only sizes, so that an operator has nothing to do but infer its result's.
inline bool has_no_work(c10::Device device) { return device.is_meta() && !Rehearsal::card(); }

// An operator's kernel for meta tensors.
template <auto Infer, auto Kernel>
struct OnMeta;

template <class Result, class... Arguments, Result (*Infer)(Arguments...), auto Kernel>
struct OnMeta<Infer, Kernel> {
  static Result call(Arguments... arguments) {
    return (Rehearsal::card() ? Kernel : Infer)(std::move(arguments)...);
  }
};

}  // namespace halfwave

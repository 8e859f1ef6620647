// One launch of a kernel that is compiled at run time, as plain data.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace halfwave {

struct KernelCall {
  // Together these determine the source, the threads and the shared memory.
  std::string_view family;  // A literal.
  std::vector<int> variant;
  // Defines `halfwave_kernel`, which takes one argument. Called when the variant is first used.
  std::function<std::string()> source;
  int threads = 0;
  int shared_bytes = 0;
  int64_t blocks = 0;
  // From sm_90 on, its launch overlaps the kernel before. Its source must open with
  // kStartsEarly, and the kernel with `ptx::await_earlier_kernel()`.
  bool starts_early = false;
};

// A kernel could not be compiled or loaded, so it did not run. The first line gives the cause.
struct KernelError : std::runtime_error {
  explicit KernelError(const std::string& message, bool lasting = false)
      : std::runtime_error(message), lasting(lasting) {}

  bool lasting;  // The compiler would fail again, after seconds. Loading may only lack memory.
};

}  // namespace halfwave

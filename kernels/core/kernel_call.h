// One launch of a kernel that is compiled at run time, as plain data. Every family makes its
// kernels so, and `source` alone writes their entry points.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "kernels/core/scalar.h"
#include "kernels/core/window.h"

namespace halfwave {

// Lets `fields` read an aggregate. It stops compiling if a member is added and not named here.
#define HALFWAVE_MEMBERS(Type, ...)            \
  inline auto members(const Type& aggregate) { \
    const auto& [__VA_ARGS__] = aggregate;     \
    return std::tie(__VA_ARGS__);              \
  }

HALFWAVE_MEMBERS(Window, first, step, count, pitch, phases, phase_step)
HALFWAVE_MEMBERS(AxisCut, window, mode, before, after)

template <class Value>
void append_fields(std::vector<int>& numbers, const Value& value) {
  if constexpr (std::is_scalar_v<Value>) {
    numbers.push_back(static_cast<int>(value));
  } else if constexpr (std::is_array_v<Value>) {
    for (const auto& element : value) append_fields(numbers, element);
  } else {
    std::apply([&](const auto&... each) { (append_fields(numbers, each), ...); }, members(value));
  }
}

// The numbers that initialise these values, in order.
template <class... Values>
std::vector<int> fields(const Values&... values) {
  std::vector<int> numbers;
  numbers.reserve((sizeof values + ...));
  (append_fields(numbers, values), ...);
  return numbers;
}

// Its strings are literals. `name`, `shape` and `key` together determine all but the grid.
struct KernelCall {
  std::string_view name;  // As a profile shows it.
  std::string_view header;
  std::string_view arguments_type;  // Of the one parameter, `arguments`.
  std::string_view body;
  std::string_view shape_type{};  // Of the constant `kShape`, if there is one.
  std::vector<int> shape{};       // Its fields.
  std::vector<int> key{};
  // Defines constant tables, on first use. In the source they live as long as the code: there is
  // nothing to upload, to wait for, or to free under a captured graph.
  std::function<std::string()> tables{};

  int threads = 0;
  int blocks_per_multiprocessor = 0;  // Caps the registers. With 0, the compiler chooses.
  int cluster = 1;
  int shared_bytes = 0;
  // From sm_90 on, its launch overlaps the kernel before: see `ptx::await_earlier_kernel`.
  bool starts_early = false;
  int64_t blocks = 0;

  [[nodiscard]] std::string source() const;
};

// Defines an array for `tables`, or a null pointer if there are no words.
std::string table_text(const std::string& name, const std::vector<Word>& words);

// Starts a kernel on a GPU, or in the tests' emulator.
using Launcher = std::function<void(const KernelCall& call, const void* arguments)>;

// A kernel could not be compiled or loaded, so it did not run. The first line gives the cause.
struct KernelError : std::runtime_error {
  explicit KernelError(const std::string& message, bool lasting = true)
      : std::runtime_error(message), lasting(lasting) {}

  bool lasting;  // Another try would fail too. Not so where the GPU only lacked memory.
};

}  // namespace halfwave

// Numbers, tables and progress as text.
#pragma once

#include <chrono>
#include <ostream>
#include <string>
#include <vector>

namespace halfwave::training {

std::string fixed(double value, int decimals);
std::string signed_fixed(double value, int decimals);
std::string scientific(double value);

/// The first row is the heading. `alignment` has an 'l' or an 'r' for each column.
void print_table(std::ostream& out, const std::vector<std::vector<std::string>>& rows,
                 const std::string& alignment);

/// Throws std::system_error if anything that was written to `out` did not arrive.
void flush_output(std::ostream& out);

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// A bar on standard error, redrawn in place on a terminal. A log gets a line every ten seconds.
class Progress {
 public:
  Progress(std::string label, bool shown);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(int64_t done, int64_t total);

 private:
  std::string label_;
  bool shown_;
  bool on_terminal_;
  Stopwatch stopwatch_;
  double last_drawn_ = 0;
};

}  // namespace halfwave::training

#include "training/console.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <system_error>
#include <utility>

namespace halfwave::training {
namespace {

std::string format(double value, int decimals, std::ios::fmtflags flags) {
  std::ostringstream text;
  text.flags(flags);
  text << std::setprecision(decimals) << value;
  return text.str();
}

constexpr const char* kClearLine = "\r\033[K";

}  // namespace

std::string fixed(double value, int decimals) { return format(value, decimals, std::ios::fixed); }

std::string signed_fixed(double value, int decimals) {
  return format(value, decimals, std::ios::fixed | std::ios::showpos);
}

std::string scientific(double value) { return format(value, 1, std::ios::scientific); }

void print_table(std::ostream& out, const std::vector<std::vector<std::string>>& rows,
                 const std::string& alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths.at(i) = std::max(widths.at(i), row[i].size());
  }
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += alignment[i] == 'r' ? padding + row[i] : row[i] + padding;
      line += "  ";
    }
    out << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
  }
}

void flush_output(std::ostream& out) {
  if (!out.flush())
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
}

Progress::Progress(std::string label, bool shown)
    : label_(std::move(label)), shown_(shown), on_terminal_(isatty(STDERR_FILENO) == 1) {}

Progress::~Progress() {
  if (shown_ && on_terminal_) std::cerr << kClearLine;
}

void Progress::update(int64_t done, int64_t total) {
  constexpr int64_t kWidth = 24;
  const double now = stopwatch_.seconds();
  if (!shown_ || now - last_drawn_ < (on_terminal_ ? 0.1 : 10)) return;
  last_drawn_ = now;
  const int64_t filled = kWidth * done / total;
  const double left = now * static_cast<double>(total - done) / static_cast<double>(done);
  std::cerr << (on_terminal_ ? kClearLine : "") << label_ << " [" << std::string(filled, '#')
            << std::string(kWidth - filled, '.') << "] " << done << '/' << total << ", "
            << fixed(left, 0) << " s left" << (on_terminal_ ? "" : "\n");
}

}  // namespace halfwave::training

#include "examples/dft/writer.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <csignal>
#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace halfwave::dft {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const fs::path& path, int error) {
  throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
}

void append(std::string& text, char before, double number) {
  std::array<char, 32> digits{before};
  text.append(digits.data(), std::to_chars(digits.data() + 1, digits.end(), number).ptr);
}

bool write_text(FILE* file, const Matrix& matrix) {
  std::string line = std::to_string(matrix.width) + ' ' + std::to_string(matrix.height) + '\n';
  for (int64_t row = 0; row < matrix.height; ++row, line.clear()) {
    for (int64_t i = 0; i < matrix.width; ++i) {
      const Complex value = matrix.values[row * matrix.width + i];
      append(line, '(', value.real());
      append(line, ',', value.imag());
      line += i + 1 < matrix.width ? ") " : ")\n";
    }
    if (std::fwrite(line.data(), 1, line.size(), file) != line.size()) return false;
  }
  return std::fflush(file) == 0;
}

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File opened(const fs::path& path) { return {std::fopen(path.c_str(), "wb"), std::fclose}; }

// The shell may have opened it to append, so it must be neither emptied nor replaced. And a socket
// cannot be opened again.
bool is_standard_output(const fs::path& path) {
  struct stat named{};
  struct stat standard{};
  return stat(path.c_str(), &named) == 0 && fstat(STDOUT_FILENO, &standard) == 0 &&
         named.st_dev == standard.st_dev && named.st_ino == standard.st_ino;
}

// The file to replace or create. A link keeps pointing at its file, even one that is not there yet.
fs::path target_of(const fs::path& path) {
  if (path.empty()) throw std::runtime_error("the output's name is empty");
  std::error_code error;
  if (fs::exists(path, error)) {
    fs::path target = fs::canonical(path, error);
    if (error) fail(path, error.value());
    return target;
  }
  if (error) fail(path, error.value());  // Such as links that go in a circle.
  fs::path target = fs::absolute(path);
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);
  return target;
}

// The target's own name may leave no room for a suffix.
fs::path draft_name(const fs::path& target) {
  return target.parent_path() / ("halfwave-dft." + std::to_string(fs::hash_value(target)) + '.' +
                                 std::to_string(getpid()) + ".partial");
}

// A file beside the target, which is removed at the end of its scope or by a signal to stop.
class Draft {
 public:
  explicit Draft(const fs::path& target) : target_(target), name_(draft_name(target)) {
    current = name_.c_str();
    for (auto& [number, handler] : handlers_) {
      handler = std::signal(number, remove_and_stop);
      if (handler == SIG_IGN) std::signal(number, SIG_IGN);
    }
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  ~Draft() {
    unlink(name_.c_str());
    for (const auto& [number, handler] : handlers_) std::signal(number, handler);
  }

  // Gives the cause of a failure, or zero.
  [[nodiscard]] int replace_target(const Matrix& matrix) const {
    const File file = opened(name_);
    if (!file) return errno;
    struct stat old{};
    if (stat(target_.c_str(), &old) == 0) fchmod(fileno(file.get()), old.st_mode & ACCESSPERMS);
    const bool done = write_text(file.get(), matrix) && fsync(fileno(file.get())) == 0 &&
                      std::rename(name_.c_str(), target_.c_str()) == 0;
    return done ? 0 : errno;
  }

 private:
  static void remove_and_stop(int number) {
    unlink(current);
    std::signal(number, SIG_DFL);
    std::raise(number);
  }

  static inline std::atomic<const char*> current;

  fs::path target_;
  std::string name_;
  std::array<std::pair<int, void (*)(int)>, 3> handlers_{
      {{SIGHUP, {}}, {SIGINT, {}}, {SIGTERM, {}}}};
};

}  // namespace

void check_writable(const fs::path& path) {
  if (is_standard_output(path)) return;
  if (access(path.c_str(), F_OK) != 0 && errno != ENOENT) fail(path, errno);
  if (fs::is_directory(path)) fail(path, EISDIR);
  if (fs::exists(path) && access(path.c_str(), W_OK) != 0) fail(path, errno);
  if (fs::is_other(path)) return;
  const fs::path folder = target_of(path).parent_path();
  if (access((folder / ".").c_str(), W_OK) != 0) fail(path, errno);
}

void write_matrix(const fs::path& path, const Matrix& matrix) {
  const auto finite = [](Complex z) { return std::isfinite(z.real()) && std::isfinite(z.imag()); };
  if (!std::ranges::all_of(matrix.values, finite))
    throw std::runtime_error("the transform overflows, so nothing was written");

  if (is_standard_output(path)) {
    if (!write_text(stdout, matrix)) fail(path, errno);
  } else if (fs::is_other(path)) {
    const File file = opened(path);
    if (!file || !write_text(file.get(), matrix)) fail(path, errno);
  } else {
    const Draft draft(target_of(path));
    if (const int error = draft.replace_target(matrix)) fail(path, error);
  }
}

}  // namespace halfwave::dft

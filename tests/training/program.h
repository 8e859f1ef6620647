// Runs the built `halfwave` program.
#pragma once

#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <string>
#include <utility>

#include "tests/training/fixtures.h"

namespace halfwave::training::testing {

class Process {
 public:
  /// `setup` is shell code that runs first, such as a ulimit.
  explicit Process(const std::string& arguments, const std::string& setup = "")
      : pipe_(start("echo $$; " + setup + "\nexec 2>&1 '" HALFWAVE_PROGRAM "' " + arguments)),
        id_(std::stoi(read_line())) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (pipe_ != nullptr) pclose(pipe_);
  }

  [[nodiscard]] pid_t id() const { return id_; }

  [[nodiscard]] bool has_ended() const {
    siginfo_t info{};
    return waitid(P_PID, id_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
  }

  /// Waits for the end, requires this exit code, and returns all that was printed.
  std::string finish(int expected_code = 0) {
    std::string output;
    for (std::string line; !(line = read_line()).empty();) output += line;
    const int status = pclose(std::exchange(pipe_, nullptr));
    INFO(output);
    REQUIRE((WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status)) == expected_code);
    return output;
  }

 private:
  static FILE* start(const std::string& script) {
    return popen(script.c_str(), "r");  // NOLINT(bugprone-command-processor): the test's own text.
  }

  std::string read_line() {
    std::array<char, 1024> line{};
    return std::fgets(line.data(), line.size(), pipe_) != nullptr ? line.data() : "";
  }

  FILE* pipe_;
  pid_t id_;
};

inline std::string quote(const fs::path& path) { return "'" + path.string() + "'"; }

}  // namespace halfwave::training::testing

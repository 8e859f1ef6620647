#include "kernels/jit/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <fstream>
#include <future>
#include <iostream>
#include <random>
#include <sstream>

#include "kernels/jit/compiler.h"

namespace halfwave::cuda {
namespace {

// A cached file is this line, a line with the cubin's hash, and the cubin.
constexpr std::string_view kFileVersion = "halfwave cubin 1";

// Empty where the user has none.
std::filesystem::path cache_folder() {
  if (auto folder = variable("HALFWAVE_CACHE_DIR"); !folder.empty()) return folder;
  if (const auto caches = variable("XDG_CACHE_HOME"); caches.starts_with('/'))
    return caches + "/halfwave/kernels";
  const std::string home = variable("HOME");
  return home.starts_with('/') ? home + "/.cache/halfwave/kernels" : "";
}

void dump(const std::filesystem::path& path, const std::string& bytes) {
  std::filesystem::create_directories(path.parent_path());
  if (!(std::ofstream(path, std::ios::binary) << bytes).flush())
    throw std::runtime_error("Halfwave could not write " + path.string() +
                             " for HALFWAVE_DUMP_DIR");
}

std::string hash_of(const std::string& bytes) {
  return std::to_string(std::hash<std::string>()(bytes));
}

// Empty unless the file is whole.
std::string read_cubin(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string version;
  std::string hash;
  std::ostringstream cubin;
  std::getline(std::getline(file, version), hash);
  cubin << file.rdbuf();
  return version == kFileVersion && hash == hash_of(cubin.str()) ? cubin.str() : "";
}

// Other processes see the whole file or none of it.
void write_cubin(const std::filesystem::path& path, const std::string& cubin) {
  std::error_code ignored;
  // Process numbers repeat among the machines and containers that may share the folder.
  const std::filesystem::path draft = path.string() + '.' + std::to_string(std::random_device()());
  std::ofstream file(draft, std::ios::binary);
  file << kFileVersion << '\n' << hash_of(cubin) << '\n' << cubin;
  file.close();
  if (file) std::filesystem::rename(draft, path, ignored);
  std::filesystem::remove(draft, ignored);
}

// Waits for whoever holds it, in any process. Where the folder cannot be written, it does nothing.
class FileLock {
 public:
  explicit FileLock(std::filesystem::path path)
      : path_(std::move(path)), file_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    while (file_ >= 0 && flock(file_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

  // A child that was forked meanwhile shares the file, so closing it would not unlock it.
  ~FileLock() {
    if (file_ < 0) return;
    unlink(path_.c_str());
    flock(file_, LOCK_UN);
    close(file_);
  }

 private:
  std::filesystem::path path_;
  int file_;
};

// Says once what the process is waiting for, when its waits add up to a few seconds.
class WaitNotice {
 public:
  explicit WaitNotice(const std::filesystem::path& folder)
      : watcher_(std::async(std::launch::async, watch, ended_.get_future(), folder)) {}
  WaitNotice(const WaitNotice&) = delete;
  WaitNotice& operator=(const WaitNotice&) = delete;
  ~WaitNotice() { ended_.set_value(); }

 private:
  static void watch(const std::future<void>& ended, const std::filesystem::path& folder) {
    constexpr std::chrono::milliseconds kTick(100);
    constexpr int kPatience = 40;
    static std::atomic<int> ticks;
    static std::atomic<int64_t> last_tick;
    while (ticks < kPatience && ended.wait_for(kTick) == std::future_status::timeout) {
      // Waits that overlap count once.
      const int64_t tick = std::chrono::steady_clock::now().time_since_epoch() / kTick;
      if (last_tick.exchange(tick) == tick || ++ticks != kPatience) continue;
      std::cerr << "Halfwave is compiling GPU kernels. " +
                       (folder.empty() ? "Set HALFWAVE_CACHE_DIR to keep them"
                                       : "They are kept in " + folder.string()) +
                       " for later runs.\n";
    }
  }

  std::promise<void> ended_;
  std::future<void> watcher_;
};

}  // namespace

std::string cached_cubin(const std::string& source, int architecture,
                         const std::filesystem::path& folder) {
  const std::filesystem::path path =
      folder / (hash_of(all_inputs(source, architecture)) + ".cubin");
  std::string cubin = folder.empty() ? "" : read_cubin(path);
  if (!cubin.empty()) return cubin;
  const WaitNotice notice(folder);
  if (folder.empty()) return compile(source, architecture).cubin;

  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const FileLock lock(path.string() + ".lock");
  cubin = read_cubin(path);
  if (cubin.empty()) {
    cubin = compile(source, architecture).cubin;
    write_cubin(path, cubin);
  }
  return cubin;
}

std::string cubin_of(const KernelCall& call, int card) {
  const std::string source = call.source();
  const std::string folder = variable("HALFWAVE_DUMP_DIR");
  const std::string stem = folder + '/' + std::string(call.name) + '_' + hash_of(source);
  // The source goes first, since it may not compile.
  if (!folder.empty()) dump(stem + ".cu", source);
  std::string cubin = cached_cubin(source, target_architecture(card), cache_folder());
  if (!folder.empty()) dump(stem + ".cubin", cubin);
  return cubin;
}

}  // namespace halfwave::cuda

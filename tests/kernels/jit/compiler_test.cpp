// The kernels compile for real GPUs, with or without one here.
#include "kernels/jit/compiler.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <future>
#include <map>
#include <thread>

#include "kernels/elementwise/launch.h"
#include "kernels/jit/cache.h"
#include "kernels/jit/kernel.h"
#include "kernels/plane/launch.h"
#include "tests/kernels/jit/stack_bytes.h"
#include "tests/kernels/problems.h"
#include "tests/kernels/temporary_folder.h"

namespace halfwave::cuda {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr const char* kLeastKernel = R"(extern "C" __global__ void least(int* p) { *p = 1; })";

auto files_in(const std::filesystem::path& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

int plane_stack_bytes(int64_t size, int64_t taps, Format dtype, const char* precision,
                      PlanePass pass, int architecture) {
  const Problem problem =
      depthwise_planes(64, 512, same_axis(size, taps), same_axis(size, taps), dtype);
  const Plan plan = plan_for(problem, precision, "fused");
  const Tiling& tiling = std::get<plane::Plan>(plan.family)
                             .tilings.making(pass.backward ? Role::kInput : Role::kOutput);
  const PlaneLaunch launch = plan_plane({problem, plan.job.precision, pass, kH200}, tiling).value();
  const Compiled compiled = compile(plane_call(launch).source(), architecture);
  CHECK(compiled.cubin.starts_with("\177ELF"));
  return stack_bytes(compiled);
}

TEST_CASE("The plane kernel compiles from sm_80 on, and small planes stay in registers") {
  const int architecture = GENERATE(80, 89, 90, 120);
  CHECK(plane_stack_bytes(14, 13, kBf16, "fp16", PlanePass::forward(), architecture) == 0);
  CHECK(plane_stack_bytes(7, 5, kFp16, "bf16", {true, true, true, true}, architecture) <= 64);
}

TEST_CASE("Large planes spill little") {
  CHECK(plane_stack_bytes(56, 31, kBf16, "fp16", PlanePass::forward(), 90) <= 384);
  CHECK(plane_stack_bytes(56, 31, kBf16, "fp16", {true, true, true, false}, 90) <= 256);
}

TEST_CASE("A kernel that does not compile throws, with the compiler's log") {
  CHECK_THROWS_WITH(compile("#error forced failure", 90), ContainsSubstring("forced failure"));
}

TEST_CASE("A launch that fails on the GPU throws") {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) SKIP("needs a GPU");
  const RoundingArguments<float> nothing{};
  const Kernel kernel(round_call(kFp32, kFp32, 0), 0);
  CHECK_THROWS_WITH(kernel.launch(0, &nothing, nullptr), ContainsSubstring("launch"));
  CHECK_THROWS_WITH(kernel.launch((int64_t{1} << 32) + 1, &nothing, nullptr),
                    ContainsSubstring("blocks"));
  CHECK_NOTHROW(kernel.launch(1, &nothing, nullptr));
}

TEST_CASE("The cache of cubins is reused, and survives damage") {
  const TemporaryFolder folder;
  const std::string source = round_call(kFp32, kFp32, 0).source();
  const std::string cubin = cached_cubin(source, 75, folder.path());
  const std::filesystem::path file = *std::filesystem::directory_iterator(folder.path());
  const auto written = std::filesystem::last_write_time(file);
  CHECK(cached_cubin(source, 75, folder.path()) == cubin);
  CHECK(std::filesystem::last_write_time(file) == written);
  CHECK(cached_cubin(source, 90, folder.path()) != cubin);

  const auto size = std::filesystem::file_size(file);
  for (const auto kept : {size / 2, size * 0, size + 1}) {
    std::filesystem::resize_file(file, kept);
    CHECK(cached_cubin(source, 75, folder.path()) == cubin);
    CHECK(std::filesystem::file_size(file) == size);
  }
  std::fstream(file).seekp(-9, std::ios::end) << "damage";
  CHECK(cached_cubin(source, 75, folder.path()) == cubin);
}

TEST_CASE("HALFWAVE_DUMP_DIR gets each kernel's source and cubin, and lines only on request") {
  const TemporaryFolder folder;
  const KernelCall call = sum_call({});
  const auto dump = [&](const char* name, const char* lines) {
    // The child's environment dies with it.
    const pid_t child = fork();
    if (child == 0) {
      setenv("HALFWAVE_CACHE_DIR", (folder.path() / "cache").c_str(), 1);
      setenv("HALFWAVE_DUMP_DIR", (folder.path() / name).c_str(), 1);
      setenv("HALFWAVE_LINEINFO", lines, 1);
      _exit(cubin_of(call, 90).empty() ? 1 : 0);
    }
    waitpid(child, nullptr, 0);
    std::map<std::string, std::string> files;
    for (const auto& file : std::filesystem::directory_iterator(folder.path() / name)) {
      CHECK(file.path().filename().string().starts_with("halfwave_sum_slices_"));
      std::ifstream stream(file.path(), std::ios::binary);
      files[file.path().extension()] = {std::istreambuf_iterator<char>(stream), {}};
    }
    CHECK(files[".cu"] == call.source());
    return files[".cubin"];
  };
  CHECK(dump("plain", "") == compile(call.source(), 90).cubin);
  CHECK(dump("plain", "").find(".debug_line") == std::string::npos);
  CHECK(dump("with lines", "1").find(".debug_line") != std::string::npos);
}

// Permissions would not stop root, so these put something in the way.
TEST_CASE("A cache that cannot be written costs only time") {
  const TemporaryFolder folder;
  const std::string cubin = cached_cubin(kLeastKernel, 90, folder.path());
  const std::filesystem::path file = *std::filesystem::directory_iterator(folder.path());
  CHECK(cached_cubin(kLeastKernel, 90, file / "not a folder") == cubin);

  std::filesystem::remove(file);
  std::filesystem::create_directories(file / "not a file");
  CHECK(cached_cubin(kLeastKernel, 90, folder.path()) == cubin);
  CHECK(files_in(folder.path()) == 1);
}

TEST_CASE("A process waits for the one that compiles its kernel, and says so") {
  const TemporaryFolder folder;
  const std::filesystem::path cache = folder.path() / "cache";
  const std::filesystem::path said = folder.path() / "said";
  const std::filesystem::path kept = folder.path() / "kept";
  const std::string cubin = cached_cubin(kLeastKernel, 90, cache);
  const std::filesystem::path file = *std::filesystem::directory_iterator(cache);
  std::filesystem::rename(file, kept);
  const int lock = open((file.string() + ".lock").c_str(), O_RDWR | O_CREAT, 0600);
  REQUIRE(flock(lock, LOCK_EX) == 0);
  std::ofstream(said).flush();

  const pid_t child = fork();
  if (child == 0) {
    dup2(open(said.c_str(), O_WRONLY), STDERR_FILENO);
    _exit(cached_cubin(kLeastKernel, 90, cache) == cubin ? 0 : 1);
  }
  for (int tenths = 0; tenths < 600 && std::filesystem::is_empty(said); ++tenths)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  CHECK(!std::filesystem::exists(file));
  std::filesystem::create_hard_link(kept, file);
  flock(lock, LOCK_UN);
  close(lock);
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(std::filesystem::equivalent(file, kept));
  std::string line;
  std::getline(std::ifstream(said), line);
  CHECK_THAT(line, Catch::Matchers::ContainsSubstring("compiling GPU kernels. They are kept in " +
                                                      cache.string()));
}

TEST_CASE("A kernel's key has the build of NVRTC") {
  CHECK_THAT(all_inputs(kLeastKernel, 90),
             Catch::Matchers::Matches(R"([\s\S]{0,400}, V\d+\.\d+\.\d+[\s\S]*)"));
}

TEST_CASE("With no home, nothing is written") {
  const TemporaryFolder folder;
  const pid_t child = fork();
  if (child == 0) {
    std::filesystem::current_path(folder.path());
    unsetenv("HALFWAVE_CACHE_DIR");
    setenv("XDG_CACHE_HOME", "relative", 1);
    unsetenv("HOME");
    _exit(cubin_of(sum_call({}), 90).empty() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("Two processes of eight threads share a cold cache") {
  const TemporaryFolder folder;
  const std::string cubin = compile(kLeastKernel, 90).cubin;
  const auto all_get_it = [&] {
    std::array<std::future<std::string>, 8> threads;
    for (auto& thread : threads) {
      thread =
          std::async(std::launch::async, cached_cubin, kLeastKernel, 90, folder.path() / "new");
    }
    return std::ranges::all_of(threads, [&](auto& thread) { return thread.get() == cubin; });
  };
  const pid_t child = fork();
  if (child == 0) _exit(all_get_it() ? 0 : 1);
  CHECK(all_get_it());
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(files_in(folder.path() / "new") == 1);
  CHECK(cached_cubin(kLeastKernel, 90, folder.path() / "new") == cubin);
}

}  // namespace
}  // namespace halfwave::cuda

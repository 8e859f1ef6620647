#include "tests/kernels/emulator/launch.h"

#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <stdexcept>

#include "kernels/plan/plane_source.h"
#include "tests/kernels/temporary_folder.h"

namespace halfwave::emulator {
namespace {

using Entry = void (*)(const PlaneArguments*, int);

constexpr const char* kPrologue = R"(
#include "tests/kernels/emulator/ptx.h"
#define __device__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
)";

constexpr const char* kEpilogue = R"(
extern "C" __attribute__((visibility("default"))) void run(const PlaneArguments* arguments, int blocks) {
  for (int index = 0; index < blocks; ++index) {
    emulator::Block(index, kShape.threads(), kShape.shared_bytes())
        .run([&] { halfwave_kernel(*arguments); }, index % 2 == 1);
  }
})";

Entry build(const PlaneKernel& kernel) {
  static int built = 0;
  const TemporaryFolder folder;
  const std::string stem = folder.path() / std::to_string(built++);
  std::ofstream(stem + ".cpp") << kPrologue << plane_source(kernel) << kEpilogue;
  // A misaligned vector would fault on the GPU, so it traps here.
  const std::string command =
      HALFWAVE_CXX
      " -std=c++20 -shared -fPIC -fvisibility=hidden -w -fsanitize=alignment"
      " -fsanitize-undefined-trap-on-error -I'" HALFWAVE_SOURCE_DIR "' '" +
      stem + ".cpp' -o '" + stem + ".so'";
  // NOLINTNEXTLINE(bugprone-command-processor): the command is made of our own paths.
  if (std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Entry>(dlsym(library, "run"));
}

}  // namespace

void launch_plane(const PlaneLaunch& launch, const PlaneArguments& arguments) {
  static std::map<PlaneKernel, Entry> entries;
  Entry& entry = entries[launch.kernel];
  if (entry == nullptr) entry = build(launch.kernel);
  entry(&arguments, static_cast<int>(launch.blocks));
}

}  // namespace halfwave::emulator

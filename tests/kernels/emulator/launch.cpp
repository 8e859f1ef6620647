#include "tests/kernels/emulator/launch.h"

#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <stdexcept>

#include "tests/kernels/temporary_folder.h"

namespace halfwave::emulator {
namespace {

using Entry = void (*)(const void*, int, int, int, int);

constexpr const char* kEpilogue = R"(
template <class Argument>
void call(void (*kernel)(Argument), const void* argument) {
  kernel(*static_cast<const Argument*>(argument));
}
extern "C" __attribute__((visibility("default")))
void run(const void* argument, int blocks, int threads, int shared_bytes, int cluster) {
  for (int index = 0; index < blocks; index += cluster) {
    halfwave::emulator::Block(index, threads, shared_bytes, cluster)
        .run([&] { call(HW_KERNEL, argument); }, index / cluster % 2 == 1);
  }
})";

Entry build(const std::string& source) {
  static int built = 0;
  const TemporaryFolder folder;
  const std::string stem = folder.path() / std::to_string(built++);
  std::ofstream(stem + ".cpp") << source << kEpilogue;
  const std::string command =
      HALFWAVE_EMULATOR_COMMAND " -shared '" + stem + ".cpp' -o '" + stem + ".so'";
  // NOLINTNEXTLINE(bugprone-command-processor): the command is made of our own paths.
  if (std::system(command.c_str()) != 0) throw std::runtime_error("failed: " + command);
  void* library = dlopen((stem + ".so").c_str(), RTLD_NOW);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Entry>(dlsym(library, "run"));
}

}  // namespace

void launch(const KernelCall& call, const void* arguments) {
  static std::map<std::string, Entry> entries;
  const std::string source = call.source() + "#define HW_KERNEL " + std::string(call.name);
  Entry& entry = entries[source];
  if (entry == nullptr) entry = build(source);
  entry(arguments, static_cast<int>(call.blocks), call.threads, call.shared_bytes, call.cluster);
}

}  // namespace halfwave::emulator

#include "kernels/jit/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <list>
#include <memory>
#include <random>
#include <sstream>
#include <vector>

namespace halfwave::cuda {
namespace {

// A cached file is this line, a line with the cubin's hash, and the cubin.
constexpr std::string_view kFileVersion = "halfwave cubin 1";

// Of the library that was loaded, which is torch's and may be older than the toolkit's headers.
int compiler_version() {
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  return 100 * major + minor;
}

[[noreturn]] void refuse(const std::string& cause) {
  const int version = compiler_version();
  throw KernelError("Halfwave could not compile a kernel with NVRTC " +
                    std::to_string(version / 100) + '.' + std::to_string(version % 100) + ": " +
                    cause);
}

void check(nvrtcResult result, const std::string& log = "") {
  if (result != NVRTC_SUCCESS) refuse(nvrtcGetErrorString(result) + ('\n' + log));
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::filesystem::path cache_folder() {
  if (auto folder = variable("HALFWAVE_CACHE_DIR"); !folder.empty()) return folder;
  const std::string caches = variable("XDG_CACHE_HOME");
  return (caches.empty() ? variable("HOME") + "/.cache" : caches) + "/halfwave/kernels";
}

void dump(const std::filesystem::path& path, const std::string& bytes) {
  std::filesystem::create_directories(path.parent_path());
  if (!(std::ofstream(path, std::ios::binary) << bytes).flush())
    throw std::runtime_error("Halfwave could not write " + path.string() +
                             " for HALFWAVE_DUMP_DIR");
}

std::vector<std::string> options(int architecture) {
  const char* const variant = architecture == 90 ? "a" : "";  // With wgmma.
  std::vector<std::string> flags{"--gpu-architecture=sm_" + std::to_string(architecture) + variant,
                                 "--std=c++20", "--device-as-default-execution-space",
                                 "--ptxas-options=--verbose"};
  // With a driver, NVRTC has a cache of its own, which doubles ours and loses ptxas's report.
  if (compiler_version() >= 1209) flags.emplace_back("--no-cache");
  if (variable("HALFWAVE_LINEINFO") == "1") flags.emplace_back("--generate-line-info");
  return flags;
}

template <class Size, class Get>
std::string fetch(nvrtcProgram program, Size get_size, Get get) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

// Those that the source names, and those that they name. A change to any other keeps its cubin.
std::vector<Header> headers_of(std::string_view source) {
  std::vector<Header> used;
  std::list<Header> unused(device_headers().begin(), device_headers().end());
  for (size_t read = 0; read <= used.size(); ++read) {
    const std::string_view text = read == 0 ? source : used[read - 1].text;
    const auto named = [&](const Header& header) {
      return text.find(header.name) != std::string_view::npos;
    };
    std::ranges::copy_if(unused, std::back_inserter(used), named);
    unused.remove_if(named);
  }
  return used;
}

std::string hash_of(const std::string& bytes) {
  return std::to_string(std::hash<std::string>()(bytes));
}

std::string file_name(const std::string& source, int architecture) {
  std::string everything = source + std::to_string(compiler_version());
  for (const std::string& option : options(architecture)) everything += option;
  for (const Header& header : headers_of(source)) everything += header.text;
  return hash_of(everything) + ".cubin";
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
  std::filesystem::create_directories(path.parent_path(), ignored);
  // Process numbers repeat among the machines and containers that may share the folder.
  const std::filesystem::path draft = path.string() + '.' + std::to_string(std::random_device()());
  std::ofstream file(draft, std::ios::binary);
  file << kFileVersion << '\n' << hash_of(cubin) << '\n' << cubin;
  file.close();
  if (file) std::filesystem::rename(draft, path, ignored);
  std::filesystem::remove(draft, ignored);
}

}  // namespace

int target_architecture(int card) {
  int count = 0;
  check(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  check(nvrtcGetSupportedArchs(known.data()));
  // Those between may be for embedded chips, whose code runs on no other.
  for (const int architecture : {card, card / 10 * 10}) {
    if (std::ranges::count(known, architecture) > 0) return architecture;
  }
  refuse("it knows no architecture that runs on sm_" + std::to_string(card));
}

Compiled compile(const std::string& source, int architecture) {
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : headers_of(source)) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "halfwave_kernel.cu",
                           static_cast<int>(names.size()), texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, decltype(&nvrtcDestroyProgram)> owner(&program,
                                                                            nvrtcDestroyProgram);

  const std::vector<std::string> flags = options(architecture);
  std::vector<const char*> arguments;
  arguments.reserve(flags.size());
  for (const std::string& flag : flags) arguments.push_back(flag.c_str());
  const nvrtcResult result =
      nvrtcCompileProgram(program, static_cast<int>(arguments.size()), arguments.data());
  const std::string log = fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  check(result, log);
  return {fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN),
          fetch(program, nvrtcGetPTXSize, nvrtcGetPTX), log};
}

std::string cached_cubin(const std::string& source, int architecture,
                         const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / file_name(source, architecture);
  std::string cubin = read_cubin(path);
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

#include "kernels/jit/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <cstdlib>
#include <list>
#include <memory>
#include <vector>

namespace halfwave::cuda {
namespace {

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

}  // namespace

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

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

std::string all_inputs(const std::string& source, int architecture) {
  // nvrtcVersion leaves out the build, which the comments at the top of any PTX have.
  static const std::string version = [&] {
    const std::string ptx = compile("", architecture).ptx;
    return ptx.substr(0, ptx.find(".version"));
  }();
  std::string inputs = version + source;
  for (const std::string& option : options(architecture)) inputs += option;
  for (const Header& header : headers_of(source)) inputs += header.text;
  return inputs;
}

}  // namespace halfwave::cuda

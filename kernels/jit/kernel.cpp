#include "kernels/jit/kernel.h"

#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "kernels/core/planning/cards.h"
#include "kernels/jit/cache.h"

namespace halfwave::cuda {
namespace {

std::vector<Device> describe_all() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "count the GPUs");
  std::vector<Device> devices;
  for (int device = 0; device < count; ++device) {
    const auto attribute = [&](cudaDeviceAttr which) {
      int value = 0;
      check(cudaDeviceGetAttribute(&value, which, device), "query the GPU");
      return value;
    };
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device), "query the GPU");
    const int architecture = 10 * properties.major + properties.minor;
    const bool geforce =
        std::string_view(properties.name).find("GeForce") != std::string_view::npos;
    // Memory moves two bits a line in a cycle, and clocks are in kHz.
    const int64_t gigabytes =
        int64_t{attribute(cudaDevAttrMemoryClockRate)} * properties.memoryBusWidth / 4'000'000;
    devices.push_back(as_published(
        {.gpu = true,
         .architecture = architecture,
         .multiprocessors = attribute(cudaDevAttrMultiProcessorCount),
         .shared_bytes_per_block = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
         .shared_bytes_per_multiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
         .gigabytes_a_second = std::max(static_cast<int>(gigabytes), 1),
         .megahertz = std::max(attribute(cudaDevAttrClockRate) / 1000, 1),
         .tensor_flops_a_cycle = tensor_flops_a_cycle(architecture, geforce),
         .fp64_slowdown = attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio)}));
  }
  return devices;
}

void check_load(cudaError_t status, const char* action) {
  if (status != cudaSuccess)
    throw KernelError(take_error(status, action), /*lasting=*/status != cudaErrorMemoryAllocation);
}

struct Loaded {
  std::mutex mutex;
  std::optional<Kernel> kernel;
  std::optional<KernelError> failure;
};

Loaded& entry_of(const KernelCall& call, int device) {
  using Key = std::tuple<int, std::string_view, std::vector<int>, std::vector<int>>;
  static std::mutex mutex;
  static std::map<Key, Loaded, std::less<>> entries;
  const auto key = std::tie(device, call.name, call.shape, call.key);
  const std::scoped_lock lock(mutex);
  const auto found = entries.find(key);
  return found != entries.end() ? found->second : entries[key];
}

}  // namespace

const Device& describe(int device) {
  static const std::vector<Device> devices = describe_all();
  return devices.at(device);
}

Kernel::Kernel(const KernelCall& call, int device)
    : threads_(call.threads),
      shared_bytes_(call.shared_bytes),
      starts_early_(call.starts_early && describe(device).architecture >= 90) {
  const std::string cubin = cubin_of(call, describe(device).architecture);
  cudaLibrary_t library = nullptr;
  check_load(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
             "load a kernel");
  std::unique_ptr<CUlib_st, decltype(&cudaLibraryUnload)> owner(library, cudaLibraryUnload);
  check_load(cudaLibraryGetKernel(&kernel_, library, std::string(call.name).c_str()),
             "load a kernel");
  // CUDA would put off the rest of the loading until the first launch.
  cudaFuncAttributes attributes{};
  check_load(cudaFuncGetAttributes(&attributes, kernel_), "load a kernel");
  check_load(cudaKernelSetAttributeForDevice(kernel_, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                             shared_bytes_, device),
             "give a kernel its shared memory");
  std::ignore = owner.release();
}

void Kernel::launch(int64_t blocks, const void* argument, cudaStream_t stream) const {
  // dim3 would drop the high bits, and the launch would do part of its work and succeed.
  if (blocks > std::numeric_limits<int>::max()) {
    throw std::runtime_error("Halfwave could not launch a kernel: it needs " +
                             std::to_string(blocks) + " blocks, and a grid has under 2^31");
  }
  void* arguments = const_cast<void*>(argument);
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t launch{.gridDim = dim3(blocks),
                                  .blockDim = dim3(threads_),
                                  .dynamicSmemBytes = static_cast<size_t>(shared_bytes_),
                                  .stream = stream,
                                  .attrs = &early,
                                  .numAttrs = starts_early_ ? 1U : 0U};
  check(cudaLaunchKernelExC(&launch, kernel_, &arguments), "launch a kernel");
}

void encode(TensorMap& map, int device) {
  // The library does not link the driver, so that it loads where there is none.
  static const auto encode_tiled = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                           cudaEnableDefault),
          "find the driver's tensor maps");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  // The driver needs a current context, which a new thread, such as autograd's, may lack.
  check(cudaSetDevice(device), "select the GPU");
  CUtensorMap encoded;
  const CUresult status =
      encode_tiled(&encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, TensorMap::kAxes, map.data, map.sizes,
                   map.stride_bytes, map.box, map.steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                   CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw KernelError(
        "Halfwave could not map a tensor: CUDA's driver gave error " + std::to_string(status),
        /*lasting=*/false);
  static_assert(sizeof map == sizeof encoded);
  std::memcpy(static_cast<void*>(&map), &encoded, sizeof map);
}

const Kernel* find_loaded(const KernelCall& call, int device) {
  Loaded& entry = entry_of(call, device);
  const std::scoped_lock lock(entry.mutex);
  if (entry.failure) throw KernelError(*entry.failure);
  return entry.kernel ? &*entry.kernel : nullptr;
}

const Kernel& load(const KernelCall& call, int device) {
  Loaded& entry = entry_of(call, device);
  const std::scoped_lock lock(entry.mutex);
  if (entry.kernel) return *entry.kernel;
  if (entry.failure) throw KernelError(*entry.failure);
  try {
    return entry.kernel.emplace(call, device);
  } catch (const KernelError& error) {
    if (error.lasting) entry.failure = error;
    throw;
  }
}

}  // namespace halfwave::cuda

// Tensors that outlast the call which makes them.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "kernels/core/lru_cache.h"
#include "ops/src/gpu.h"

namespace halfwave {

// A copy on `device`, which any stream may read from now on. On a GPU it waits, and lies outside
// the pool of any CUDA graph that is being warmed up.
at::Tensor lasting_copy(const at::Tensor& tensor, at::Device device);

// Constant tables, in a bounded cache that keeps for good what a CUDA graph has captured. Make it
// with `new`: at exit, the GPU's allocator may be gone before it.
template <class Key>
class TableCache {
 public:
  // `make()` gives them on the CPU. Any may be undefined.
  template <class Make>
  std::vector<at::Tensor> get(const Key& key, at::Device device, Make make) {
    const bool on_gpu = gpu::serves(device);
    const auto tables =
        cache_.get({key, device.type(), device.index()}, on_gpu && gpu::capturing(device), [&] {
          auto made = std::make_shared<Tables>();
          for (const at::Tensor& table : make())
            made->tensors.push_back(table.defined() ? lasting_copy(table, device) : table);
          return made;
        });
    for (const at::Tensor& table : tables->tensors) {
      if (on_gpu && table.defined()) gpu::keep_for_stream(table);
    }
    return tables->tensors;
  }

 private:
  static constexpr int64_t kBytes = int64_t{256} << 20;
  static constexpr int64_t kEntries = 1024;

  struct Tables {
    std::vector<at::Tensor> tensors;

    [[nodiscard]] int64_t cost() const {
      int64_t bytes = kBytes / kEntries;
      for (const at::Tensor& table : tensors)
        bytes += table.defined() ? table.numel() * table.itemsize() : 0;
      return bytes;
    }
  };

  LruCache<std::tuple<Key, at::DeviceType, at::DeviceIndex>, Tables> cache_{kBytes};
};

}  // namespace halfwave

// The kernels that this process has loaded.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "kernels/core/kernel_call.h"
#include "kernels/jit/kernel.h"

namespace halfwave::cuda {

// Threads that want one kernel wait for one compilation; others compile theirs meanwhile.
template <class Key>
class KernelTable {
 public:
  template <class Make>
  const Kernel& get(const Key& key, Make make) {
    Entry& entry = find(key);
    const std::scoped_lock lock(entry.mutex);
    if (entry.kernel) return *entry.kernel;
    if (entry.failure) throw KernelError(*entry.failure);
    try {
      return entry.kernel.emplace(make());
    } catch (const KernelError& error) {
      if (error.lasting) entry.failure = error;
      throw;
    }
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Kernel> kernel;
    std::optional<KernelError> failure;
  };

  Entry& find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    return entries_[key];
  }

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace halfwave::cuda

// A thread-safe cache with a budget, which drops what was used longest ago.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace halfwave {

template <class Key, class Value>
class LruCache {
 public:
  explicit LruCache(int64_t budget) : budget_(budget) {}

  // Returns the value for `key`, from `make()` if there is none; its cost(), or else 1, counts
  // against the budget. A pinned value stays for good, since a captured CUDA graph may refer to it.
  template <class Make>
  std::shared_ptr<Value> get(const Key& key, bool pin, Make make) {
    const std::scoped_lock lock(mutex_);
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      std::shared_ptr<Value> value = make();
      spent_ += cost(*value);
      while (spent_ > budget_ && spent_ > cost(*value)) drop_oldest();
      found = entries_.emplace(key, Entry{std::move(value)}).first;
    }
    Entry& entry = found->second;
    if (entry.last_use != kPinned) {
      entry.last_use = pin ? kPinned : ++clock_;
      if (pin) spent_ -= cost(*entry.value);
    }
    return entry.value;
  }

  // Drops the pinned values too.
  void clear() {
    const std::scoped_lock lock(mutex_);
    entries_.clear();
    spent_ = 0;
  }

 private:
  static constexpr int64_t kPinned = INT64_MAX;

  struct Entry {
    std::shared_ptr<Value> value;
    int64_t last_use = 0;
  };

  static int64_t cost(const Value& value) {
    if constexpr (requires { value.cost(); }) return value.cost();
    return 1;
  }

  void drop_oldest() {
    const auto oldest = std::min_element(
        entries_.begin(), entries_.end(),
        [](const auto& a, const auto& b) { return a.second.last_use < b.second.last_use; });
    spent_ -= cost(*oldest->second.value);
    entries_.erase(oldest);
  }

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  int64_t budget_;
  int64_t spent_ = 0;
  int64_t clock_ = 0;
};

}  // namespace halfwave

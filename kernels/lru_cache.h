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

  // Returns the value for `key`, from `make()` if there is none; Value::cost() counts against the
  // budget. A pinned value stays for good, since a captured CUDA graph may refer to it.
  template <class Make>
  std::shared_ptr<Value> get(const Key& key, bool pin, Make make) {
    const std::scoped_lock lock(mutex_);
    auto found = entries_.find(key);
    if (found == entries_.end()) {
      std::shared_ptr<Value> value = make();
      spent_ += value->cost();
      while (spent_ > budget_ && spent_ > value->cost()) drop_oldest();
      found = entries_.emplace(key, Entry{std::move(value)}).first;
    }
    Entry& entry = found->second;
    if (entry.last_use != kPinned) {
      entry.last_use = pin ? kPinned : ++clock_;
      if (pin) spent_ -= entry.value->cost();
    }
    return entry.value;
  }

 private:
  static constexpr int64_t kPinned = INT64_MAX;

  struct Entry {
    std::shared_ptr<Value> value;
    int64_t last_use = 0;
  };

  void drop_oldest() {
    const auto oldest = std::min_element(
        entries_.begin(), entries_.end(),
        [](const auto& a, const auto& b) { return a.second.last_use < b.second.last_use; });
    spent_ -= oldest->second.value->cost();
    entries_.erase(oldest);
  }

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  int64_t budget_;
  int64_t spent_ = 0;
  int64_t clock_ = 0;
};

}  // namespace halfwave

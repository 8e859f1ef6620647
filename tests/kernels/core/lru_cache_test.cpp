#include "kernels/core/lru_cache.h"

#include <catch2/catch_test_macros.hpp>
#include <vector>

namespace halfwave {
namespace {

struct Item {
  static int64_t cost() { return 10; }
};

TEST_CASE("A cache stays in its budget through 2000 keys, and keeps what is pinned or in use") {
  LruCache<int, Item> cache(100);
  std::vector<std::weak_ptr<Item>> made;
  const auto get = [&](int key, bool pin) {
    return cache.get(key, pin, [&] {
      auto item = std::make_shared<Item>();
      made.push_back(item);
      return item;
    });
  };
  get(-1, true);
  for (int key = 0; key < 2000; ++key) {
    get(key, false);
    get(0, false);
  }
  CHECK(made.size() == 2001);
  CHECK(std::ranges::count_if(made, [](const auto& item) { return !item.expired(); }) == 11);
  CHECK_FALSE(made[0].expired());
  CHECK_FALSE(made[1].expired());
}

TEST_CASE("Clearing a cache frees what is pinned, and all of the budget") {
  LruCache<int, Item> cache(20);
  const auto get = [&](int key, bool pin) {
    return std::weak_ptr(cache.get(key, pin, [] { return std::make_shared<Item>(); }));
  };
  const auto pinned = get(0, true);
  get(1, false);
  cache.clear();
  CHECK(pinned.expired());
  const auto first = get(2, false);
  get(3, false);
  CHECK_FALSE(first.expired());
}

}  // namespace
}  // namespace halfwave

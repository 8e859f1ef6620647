#include "training/study/store.h"

#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <set>

#include "tests/training/fixtures.h"

namespace halfwave::training::testing {

TEST_CASE("Shards make every run once", "[study]") {
  std::multiset<std::string> whole;
  for (const Run& run : select_runs({}, {})) whole.insert(run.name());
  CHECK(whole.size() == 3 * all_arms().size() * 10);

  std::multiset<std::string> parts;
  for (const char* shard : {"0/4", "1/4", "2/4", "3/4"}) {
    const std::vector<Run> runs = select_runs({}, {.shard = parse_shard(shard)});
    CHECK(runs.size() >= whole.size() / 4);
    for (const Run& run : runs) parts.insert(run.name());
  }
  CHECK(parts == whole);
}

TEST_CASE("A malformed shard is refused", "[study]") {
  const char* text = GENERATE("", "1", "2/2", "-1/2", "0/0", "a/b", "0/2x", "/", "0/1/2");
  CHECK_THROWS_WITH(parse_shard(text), ContainsSubstring("--shard takes I/N"));
}

TEST_CASE("A folder that is not this study's is refused and left alone", "[study]") {
  const TemporaryFolder folder;
  const Configuration configuration{{}, 7, "CPU", "2.11.0"};
  SECTION("other files") {
    put(folder / "results.jsonl", "mine");
    CHECK_THROWS_WITH(Store(folder.path(), configuration), ContainsSubstring("is not empty"));
    CHECK(contents(folder / "results.jsonl") == "mine");
  }
  SECTION("another configuration") {
    const Store first(folder.path(), configuration);
    const std::string header = contents(folder / "study.json");
    CHECK_THROWS_WITH(Store(folder.path(), {{}, 8, "CPU", "2.11.0"}),
                      ContainsSubstring("data_checksum is 7 there and 8 now"));
    CHECK_THROWS_WITH(Store(folder.path(), {{.batch_size = 9}, 7, "CPU", "2.11.0"}),
                      ContainsSubstring("batch_size"));
    CHECK_THROWS_WITH(Store(folder.path(), {{}, 7, "GPU", "2.11.0"}), ContainsSubstring("device"));
    CHECK_THROWS_WITH(Store(folder.path(), {{}, 7, "CPU", "3"}), ContainsSubstring("torch"));
    CHECK(contents(folder / "study.json") == header);
    CHECK_NOTHROW(Store(folder.path(), configuration));
  }
  SECTION("another format") {
    put(folder / "study.json", R"({"format_version": 2})");
    CHECK_THROWS_WITH(Store(folder.path(), configuration), ContainsSubstring("format version 2"));
  }
}

TEST_CASE("The store ignores half-written files and names damaged ones", "[study]") {
  const TemporaryFolder folder;
  put(folder / "study.json.1.partial", "{");
  const Store store(folder.path(), {});
  put(folder / "runs/small.dropout.0.json.1.partial", "{");
  store.save_cost({"dropout", "direct", false, false, 0.1, 5, std::nan("")});

  const Results results = store.publish();
  CHECK(results.runs.empty());
  REQUIRE(results.costs.size() == 1);
  CHECK(results.costs[0].step_seconds == 0.1);
  CHECK(std::isnan(results.costs[0].step_joules));

  put(folder / "runs/small.dropout.0.json", GENERATE("{", "[]", R"({"format_version": 1})"));
  CHECK_THROWS_WITH(store.publish(), ContainsSubstring("small.dropout.0.json: is damaged") &&
                                         ContainsSubstring("Remove it to make that run again"));
}

}  // namespace halfwave::training::testing

#include "training/study/store.h"

#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <set>

#include "tests/training/fixtures.h"

namespace halfwave::training::testing {
namespace {

RunRecord record_of(const Run& run, double value) {
  RunRecord record{run.setting.name, run.arm.name, run.seed, {}, {}, {}, {}, 100};
  for (const char* measure : {"test_accuracy", "test_nll", "train_test_gap", "calibration_error",
                              "noisy_accuracy", "blurred_accuracy"}) {
    record.evaluations["as_trained"][measure] = record.evaluations["fp32"][measure] = value;
  }
  return record;
}

}  // namespace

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

TEST_CASE("A record of another configuration is refused by name", "[study]") {
  const TemporaryFolder folder;
  const Store ours(folder / "ours", {});
  const Store theirs(folder / "theirs", GENERATE(Configuration{{.images = 9}, 0, "", ""},
                                                 Configuration{{}, 1, "", ""}));
  const Run run = select_runs({}, {}).front();
  theirs.save_run(run, record_of(run, 50));
  theirs.save_checkpoint(run, {{}, {1}});
  theirs.save_cost({"dropout", "direct", false, false, 0.1, 5, 1});
  const auto bring = [&](const std::string& name) {
    fs::copy(folder / "theirs" / name, folder / "ours" / name);
    return ContainsSubstring(name + ": comes from a study of another configuration");
  };

  const auto checkpoint = bring("checkpoints/small.fp32-direct.0.checkpoint");
  CHECK_THROWS_WITH(ours.load_checkpoint(run), checkpoint);
  const auto record = bring(GENERATE("runs/small.fp32-direct.0.json", "costs/dropout.json"));
  CHECK_THROWS_WITH(ours.publish(), record);
  CHECK_THROWS_WITH(Store(folder / "ours", {}), record);
  CHECK(!fs::exists(ours.results_path()));
}

TEST_CASE("A copy of a record counts once", "[study]") {
  const TemporaryFolder folder;
  const Store store(folder.path(), {});
  const std::vector<Run> runs = select_runs({}, {});
  store.save_run(runs[0], record_of(runs[0], 50));
  store.save_cost({"dropout", "direct", false, false, 0.1, 5, std::nan("")});
  const fs::path original = folder / "runs/small.fp32-direct.0.json";
  fs::copy(original, folder / "runs/run copy.json");
  fs::copy(original, folder / "runs" / (runs[1].name() + ".json"));
  fs::copy(folder / "costs/dropout.json", folder / "costs/dropout (1).json");
  const Results results = store.publish();
  CHECK(results.runs.size() == 1);
  CHECK(results.costs.size() == 1);
  const Store reopened(folder.path(), {});
  CHECK(reopened.has_run(runs[0]));
  CHECK(!reopened.has_run(runs[1]));

  store.save_run(runs[0], record_of(runs[0], 51));
  CHECK_THROWS_WITH(store.publish(),
                    ContainsSubstring(original.string() + ": holds other figures") &&
                        ContainsSubstring("run copy.json"));
}

TEST_CASE("The store ignores hidden files, and folders named like its files", "[study]") {
  const TemporaryFolder folder;
  put(folder / ".DS_Store", "macOS");
  put(folder / "._study.json", "macOS");
  const Store first(folder.path(), {});
  const Run run = select_runs({}, {}).front();
  put(folder / "runs/._small.fp32-direct.0.json", "macOS");
  put(folder / "costs/._dropout.json", "macOS");
  fs::create_directory(folder / "runs/small.fp32-direct.0.json");
  fs::create_directory(folder / "costs/dropout.json");
  fs::create_directory(folder / "checkpoints/small.fp32-direct.0.checkpoint");

  const Store store(folder.path(), {});
  CHECK(!store.has_run(run));
  CHECK(!store.has_cost("dropout"));
  CHECK(!store.load_checkpoint(run));
  CHECK(store.publish().runs.empty());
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

// A damaged file must give a FileError or a sound result: no crash, no other exception.
#include <catch2/generators/catch_generators.hpp>
#include <functional>

#include "tests/training/fixtures.h"
#include "training/data/cifar.h"
#include "training/data/idx.h"
#include "training/file_error.h"
#include "training/study/store.h"

namespace halfwave::training::testing {
namespace {

std::string damage(std::string bytes, std::mt19937& random) {
  for (uint32_t faults = 1 + random() % 3; faults > 0 && !bytes.empty(); --faults) {
    // Half of the faults go to the header.
    const size_t reach = random() % 2 == 0 ? bytes.size() : std::min<size_t>(bytes.size(), 20);
    const size_t place = random() % reach;
    const uint32_t kind = random() % 8;
    if (kind == 0) {
      bytes.resize(place);
    } else if (kind == 1) {
      bytes.erase(place, 1);
    } else if (kind == 2) {
      bytes.insert(place, 1, static_cast<char>(random()));
    } else {
      bytes[place] = static_cast<char>(random());
    }
  }
  return bytes;
}

void fuzz(const fs::path& path, const std::function<void()>& read) {
  constexpr int kTrials = 1000;
  const std::string sound = contents(path);
  read();
  std::mt19937 random(7);
  int refused = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    CAPTURE(trial);
    put(path, damage(sound, random), /*raw=*/true);
    try {
      read();
    } catch (const FileError& error) {
      REQUIRE_THAT(error.what(), ContainsSubstring(path.string()));
      ++refused;
    }
  }
  CHECK(refused > kTrials / 4);
}

void require_consistent(const LabelledImages& images) {
  REQUIRE(!images.labels.empty());
  REQUIRE(std::ssize(images.pixels) ==
          std::ssize(images.labels) * images.channels * images.height * images.width);
}

}  // namespace

TEST_CASE("The IDX reader survives damaged files", "[data][fuzz]") {
  const TemporaryFolder folder;
  const LabelledImages toy = toy_images(3, 1);
  const std::string name = GENERATE("images", "images.gz");
  const fs::path images = put(folder / name, idx({3, 12, 4, 3}, toy.pixels));
  const fs::path labels = put(folder / "labels", idx({3}, toy.labels));
  fuzz(images, [&] { require_consistent(read_idx_images(images, labels)); });
}

TEST_CASE("The CIFAR-10 reader survives damaged files", "[data][fuzz]") {
  const TemporaryFolder folder;
  const fs::path batch = put(folder / GENERATE("batch", "batch.gz"),
                             cifar_record(1, 2, 3, 4) + cifar_record(5, 60, 70, 80));
  fuzz(batch, [&] { require_consistent(read_cifar10({batch})); });
}

TEST_CASE("The checkpoint reader never returns damaged values", "[study][fuzz]") {
  const TemporaryFolder folder;
  const Store store(folder.path(), {});
  const Run run = select_runs({}, {}).front();
  const std::vector<float> state(100, 1.5);
  store.save_checkpoint(run, {{{1, 2, 3, 4, 5}}, state});
  fuzz(folder / "checkpoints" / (run.name() + ".checkpoint"), [&] {
    const Checkpoint checkpoint = *store.load_checkpoint(run);
    REQUIRE(checkpoint.state == state);
    REQUIRE(checkpoint.curve.at(0).train_loss == 2);
  });
}

}  // namespace halfwave::training::testing

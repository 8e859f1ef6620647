// A damaged file must give a FileError or a sound result: no crash, no other exception.
#include <catch2/generators/catch_generators.hpp>
#include <functional>
#include <map>

#include "tests/training/fixtures.h"
#include "training/data/cifar.h"
#include "training/data/idx.h"
#include "training/data/input_file.h"
#include "training/data/npy.h"
#include "training/data/zip.h"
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

TEST_CASE("The .npy reader survives damaged files", "[data][fuzz]") {
  const TemporaryFolder folder;
  const std::string header = "{'descr': '>f2', 'fortran_order': True, 'shape': (3, 2), }\n";
  const std::string start{'\x93', 'N', 'U', 'M', 'P', 'Y', 1, 0, static_cast<char>(header.size()),
                          0};
  const fs::path path = put(folder / "array.npy", start + header + std::string(12, 'x'));
  fuzz(path, [&] {
    InputFile file(path);
    const NpyArray array = read_npy(path, [&](int64_t count) { return file.read(count); });
    REQUIRE(array.count() == count_values(path, array.sizes, array.value_bytes));
  });
}

TEST_CASE("The zip reader never returns damaged values", "[data][fuzz]") {
  const TemporaryFolder folder;
  const fs::path path = folder / "arrays.npz";
  // The gzip format holds what a zip entry needs: deflated bytes, then their checksum and size.
  const std::string text(200, 'x');
  const std::string gzipped = contents(put(folder / "text.gz", text));
  const std::string packed = gzipped.substr(10, gzipped.size() - 18);
  const auto record = [](const char* signature, size_t size,
                         const std::map<size_t, std::string>& fields) {
    std::string bytes = signature + std::string(size - 4, 0);
    for (const auto& [offset, field] : fields) bytes.replace(offset, field.size(), field);
    return bytes;
  };
  const std::string entry = record("PK\3\4", 30, {}) + packed;
  const std::string sums = gzipped.substr(gzipped.size() - 8);
  put(path, entry +
                record("PK\1\2", 46, {{10, "\10"}, {16, sums.substr(0, 4)}, {24, sums.substr(4)}}) +
                record("PK\5\6", 22, {{10, "\1"}, {16, {static_cast<char>(entry.size())}}}));
  fuzz(path, [&] {
    for (const ZipEntry& each : list_zip(path)) {
      const std::vector<uint8_t> bytes = ZipReader(path, each).read(kMaxFileBytes);
      REQUIRE(std::string(bytes.begin(), bytes.end()) == text);
    }
  });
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

#include <catch2/generators/catch_generators.hpp>

#include "tests/training/fixtures.h"
#include "training/data/cifar.h"
#include "training/data/idx.h"

namespace halfwave::training::testing {

TEST_CASE("An IDX file reads the same gzipped or not", "[data]") {
  const TemporaryFolder folder;
  std::vector<uint8_t> values(3 * 400'000);  // More than one chunk of the reader.
  std::mt19937 random(1);
  for (uint8_t& value : values) value = random();
  const IdxArray array =
      read_idx(put(folder / GENERATE("plain", "packed.gz"), idx({3, 400'000}, values)));
  CHECK(array.sizes == std::vector<int64_t>{3, 400'000});
  CHECK((array.values == values));
}

TEST_CASE("A bad IDX file gets a message with its name and its fault", "[data]") {
  const TemporaryFolder folder;
  const std::string good = idx({2, 3}, {1, 2, 3, 4, 5, 6});
  const auto check = [&](const std::string& bytes, const std::string& fault) {
    CHECK_THROWS_WITH(read_idx(put(folder / "bad", bytes)),
                      ContainsSubstring((folder / "bad").string()) && ContainsSubstring(fault));
  };
  check("", "cut off inside the IDX header");
  check(good.substr(0, 9), "cut off inside the IDX header");
  check(good.substr(0, good.size() - 1), "promises 6 values, but 5 follow");
  check(good + "x", "more than the 6 values");
  check("<html>Not found</html>", "not an IDX file");
  check(std::string{0, 0, 13, 1} + good.substr(4), "IDX type 13");
  check(idx({0, 3}, {}), "is empty");
  check(idx({0xffffffff, 0xffffffff, 0xffffffff}, {}), "limit of 4 GiB");
  check(idx({0xffffffff}, {1}), "promises 4294967295 values, but 1 follow");

  std::string packed = contents(put(folder / "good.gz", good));
  check(packed.substr(0, packed.size() - 3), "gzip stream ends early");
  packed[packed.size() - 6] ^= 1;  // In the checksum.
  check(packed, "gzip stream is damaged");

  CHECK_THROWS_WITH(read_idx(folder / "absent"), ContainsSubstring("absent: cannot open"));
  CHECK_THROWS_WITH(read_idx(folder.path()), ContainsSubstring("Is a directory"));
}

TEST_CASE("IDX images and labels must fit each other", "[data]") {
  const TemporaryFolder folder;
  const fs::path images = put(folder / "images", idx({2, 4, 4}, std::vector<uint8_t>(32)));
  const fs::path labels = put(folder / "labels", idx({2}, {0, 1}));
  CHECK_THROWS_WITH(read_idx_images(labels, images), ContainsSubstring("labels: does not hold im"));
  CHECK_THROWS_WITH(read_idx_images(images, images), ContainsSubstring("images: does not hold la"));
  CHECK_THROWS_WITH(read_idx_images(images, put(folder / "three", idx({3}, {0, 1, 2}))),
                    ContainsSubstring("three: holds 3 labels for the 2 images"));
  CHECK_THROWS_WITH(read_idx_images(put(folder / "dots", idx({2, 1, 1}, {0, 0})), labels),
                    ContainsSubstring("4 to 256 pixels a side"));
}

TEST_CASE("IDX colour images become planes", "[data]") {
  const TemporaryFolder folder;
  std::vector<uint8_t> pixels;
  for (int pixel = 0; pixel < 2 * 20; ++pixel) {
    for (const int channel : {0, 100, 200}) pixels.push_back(channel + pixel);
  }
  const LabelledImages images = read_idx_images(put(folder / "images", idx({2, 4, 5, 3}, pixels)),
                                                put(folder / "labels", idx({2}, {0, 1})));
  CHECK(std::vector{images.channels, images.height, images.width} == std::vector<int64_t>{3, 4, 5});
  CHECK(images.pixels[7] == 7);
  CHECK(images.pixels[20 + 7] == 107);
  CHECK(images.pixels[60 + 40 + 7] == 227);
}

TEST_CASE("A folder of IDX files is found by the ends of their names", "[data]") {
  const TemporaryFolder folder;
  put_toy_data(folder.path());
  const DataSet data = load_data_set(folder.path());
  CHECK(data.task.classes == 3);
  CHECK(data.train.pixels == toy_images(120, 121).pixels);
  CHECK(data.test.labels.size() == 60);

  const fs::path labels = folder / "t10k-labels-idx1-ubyte";
  SECTION("with a prefix, a dot, and a gzipped copy") {
    put(folder / "emnist-test-labels.idx1-ubyte.gz", contents(labels));
    fs::rename(labels, folder / "emnist-test-labels.idx1-ubyte");
    CHECK(checksum(load_data_set(folder.path())) == checksum(data));
  }
  SECTION("among hidden files, and folders with such names") {
    put(folder / ".DS_Store", "macOS");
    put(folder / "._t10k-labels-idx1-ubyte", "macOS");
    put(folder / "._test_batch.bin", "macOS");
    for (const char* name :
         {"train-images-idx3-ubyte", "test-labels-idx1-ubyte", "test_batch.bin"}) {
      fs::create_directory(folder / name);
    }
    CHECK(checksum(load_data_set(folder.path())) == checksum(data));
  }
  SECTION("but not among two data sets") {
    fs::copy(labels, folder / "other-t10k-labels-idx1-ubyte");
    CHECK_THROWS_WITH(load_data_set(folder.path()), ContainsSubstring("holds both"));
  }
  SECTION("nor with a file missing") {
    fs::remove(labels);
    CHECK_THROWS_WITH(load_data_set(folder.path()),
                      ContainsSubstring(labels.string() + ": is missing"));
    CHECK_THROWS_WITH(load_data_set(folder / "absent"), ContainsSubstring("no such folder"));
  }
  SECTION("nor with test images of another size") {
    put(folder / "t10k-images-idx3-ubyte.gz", idx({60, 4, 4}, std::vector<uint8_t>(960)));
    CHECK_THROWS_WITH(load_data_set(folder.path()), ContainsSubstring("differ in size"));
  }
  SECTION("nor with one class") {
    put(folder / "train-labels-idx1-ubyte", idx({120}, std::vector<uint8_t>(120)));
    CHECK_THROWS_WITH(load_data_set(folder.path()), ContainsSubstring("the same label"));
  }
}

TEST_CASE("CIFAR-10's batches are joined in order", "[data]") {
  const TemporaryFolder folder;
  for (int batch = 1; batch <= 5; ++batch) {
    put(folder / ("data_batch_" + std::to_string(batch) + (batch == 2 ? ".bin.gz" : ".bin")),
        cifar_record(batch, 10, 20, 30) + cifar_record(9, 40, 50, batch));
  }
  CHECK_THROWS_WITH(load_data_set(folder.path()), ContainsSubstring("test_batch.bin: is missing"));
  put(folder / "test_batch.bin", cifar_record(0, 1, 2, 3));

  const DataSet data = load_data_set(folder.path());
  CHECK(data.task.channels == 3);
  CHECK(data.task.classes == 10);
  CHECK(data.train.labels == std::vector<uint8_t>{1, 9, 2, 9, 3, 9, 4, 9, 5, 9});
  REQUIRE(data.train.pixels.size() == 10 * 3072);
  CHECK(data.train.pixels[1024] == 20);
  CHECK(data.train.pixels[3072] == 40);
  CHECK(data.train.pixels.back() == 5);
}

TEST_CASE("A bad CIFAR-10 batch gets a message with its name and its fault", "[data]") {
  const TemporaryFolder folder;
  const std::string good = cifar_record(1, 0, 0, 0);
  CHECK_THROWS_WITH(read_cifar10({put(folder / "bad", "")}), ContainsSubstring("bad: is empty"));
  CHECK_THROWS_WITH(read_cifar10({put(folder / "bad", good + good.substr(0, 100))}),
                    ContainsSubstring("bad: cut off: record 2 has 100"));
  CHECK_THROWS_WITH(read_cifar10({put(folder / "bad", good + cifar_record(10, 0, 0, 0))}),
                    ContainsSubstring("record 2 has the label 10"));
}

}  // namespace halfwave::training::testing

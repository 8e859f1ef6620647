#include "tests/training/program.h"

#include <catch2/generators/catch_generators.hpp>
#include <sstream>

namespace halfwave::training::testing {
namespace {

struct TableRow {
  std::string engine;
  double accuracy = 0;
  double error = 0;
  bool marked = false;
};

TableRow find_row(const std::string& output, const std::string& algorithm,
                  const std::string& precision) {
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string first, second, percent, loss;
    TableRow row{.engine = {}, .marked = line.ends_with('*')};
    if (words >> first >> second >> row.engine >> row.accuracy >> percent >> loss >> row.error &&
        first == algorithm && second == precision) {
      return row;
    }
  }
  FAIL("no row for " << algorithm << " " << precision << " in:\n" << output);
  return {};
}

}  // namespace

TEST_CASE("On a GPU, compare trains a large-kernel network in bf16", "[program][gpu]") {
  const std::string refusal = Process("compare --device none --data unused").finish(1);
  if (refusal.find("sees 0 GPUs") != std::string::npos) SKIP("no GPU");
  const TemporaryFolder data;
  put_toy_data(data.path());
  const std::string output =
      Process("compare --epochs 4 --batch-size 12 --data " + quote(data.path())).finish();
  CHECK_THAT(output, ContainsSubstring("Training replk") && ContainsSubstring("times as fast"));
  CHECK(find_row(output, "direct", "bf16").engine == "direct");
  for (const char* precision : {"fp32", "fp16", "bf16"}) {
    const TableRow row = find_row(output, "fft", precision);
    CHECK(row.engine == "fused");
    CHECK(row.accuracy > 90);
    CHECK(row.error < 2e-2);
  }
  const std::string named =
      Process("train --model replk --algorithm direct --precision fp32 --data " +
              quote(data.path()))
          .finish();
  CHECK(find_row(named, "direct", "fp32").error < 2e-6);
}

TEST_CASE("compare prints four rows and marks the simulated ones", "[program]") {
  const TemporaryFolder data;
  put_toy_data(data.path());
  const std::string output = Process("compare --device cpu --epochs 4 --batch-size 12",
                                     "export HALFWAVE_DATA=" + quote(data.path()))
                                 .finish();
  const TableRow direct = find_row(output, "direct", "fp32");
  const TableRow fp32 = find_row(output, "fft", "fp32");
  const TableRow fp16 = find_row(output, "fft", "fp16");
  const TableRow bf16 = find_row(output, "fft", "bf16");
  for (const TableRow& row : {direct, fp32, fp16, bf16}) CHECK(row.accuracy > 90);
  CHECK(direct.engine == "direct");
  CHECK(fp32.engine != "direct");
  CHECK(std::vector{direct.marked, fp32.marked, fp16.marked, bf16.marked} ==
        std::vector{false, false, true, true});
  CHECK(fp32.error < 2e-6);
  CHECK((fp16.error > 1e-4 && fp16.error < 2e-3));
  CHECK((bf16.error > 4 * fp16.error && bf16.error < 1e-2));
}

TEST_CASE("train takes a model and an algorithm", "[program]") {
  const TemporaryFolder data;
  put_toy_data(data.path());
  const std::string output =
      Process("train --model lenet --algorithm direct --epochs 5 --batch-size 12 --seed 3 --data " +
              quote(data.path()))
          .finish();
  CHECK_THAT(output, ContainsSubstring("lenet on 120 images") && ContainsSubstring("epoch 5/5"));
  CHECK(find_row(output, "direct", "fp32").accuracy > 90);
}

TEST_CASE("In every command, --data wins over HALFWAVE_DATA", "[program]") {
  const TemporaryFolder folder;
  const std::string command = GENERATE("train", "compare", "study --out unused");
  const std::string setup = "export HALFWAVE_DATA=" + quote(folder / "variable");
  CHECK_THAT(Process(command + " --data " + quote(folder / "option"), setup).finish(1),
             ContainsSubstring("/option: there is no such folder"));
  CHECK_THAT(Process(command, setup).finish(1),
             ContainsSubstring("/variable: there is no such folder"));
}

TEST_CASE("Whole numbers are decimal, whatever zeros lead them", "[program]") {
  const TemporaryFolder data;
  put_toy_data(data.path());
  const std::string shared = " --device cpu --model lenet --data " + quote(data.path());
  CHECK_THAT(
      Process("train --algorithm direct --seed 010 --images 020 --epochs 09" + shared).finish(),
      ContainsSubstring("on 20 images (CPU, seed 10)") && ContainsSubstring("epoch 9/9"));
  CHECK_THAT(
      Process("study --seeds 010 --settings small --arms fp32-direct --batch-size 010 --jobs 08 "
              "--cost-seconds 0 --time-limit 0 --out " +
              quote(data / "out") + shared)
          .finish(),
      ContainsSubstring("10 are to do"));
  CHECK_THAT(contents(data / "out/study.json"), ContainsSubstring(R"("batch_size":10,)"));
  constexpr int kInvalidOption = 105;
  for (const char* seed : {"0x10", "''", "1.5"}) {
    CHECK_THAT(Process("compare" + shared + " --seed " + seed).finish(kInvalidOption),
               ContainsSubstring("is not a whole number"));
  }
}

TEST_CASE("Output that cannot be written is an error", "[program]") {
  const TemporaryFolder data;
  put_toy_data(data.path());
  const std::string command = GENERATE("train", "compare", "--help", "--version",
                                       "study --cost-seconds 0 --time-limit 0 --out out");
  const std::string setup = "cd " + quote(data.path()) + "; export HALFWAVE_DATA=.";
  CHECK_THAT(Process(command + " >/dev/full", setup).finish(1),
             ContainsSubstring("halfwave: cannot write the output: No space left on device"));
}

TEST_CASE("A run of a few steps is scored as well as it learnt", "[program]") {
  const TemporaryFolder data;
  put_toy_data(data.path());
  const std::string shared =
      " --device cpu --epochs 4 --batch-size 60 --data " + quote(data.path());
  const std::string output = Process("train --algorithm direct" + shared).finish();
  CHECK(find_row(output, "direct", "fp32").accuracy > 90);
  CHECK_THAT(Process("study --seeds 1 --settings small --arms fp32-direct --cost-seconds 0 --out " +
                     quote(data / "out") + shared)
                 .finish(),
             ContainsSubstring("train 100.00%, test 100.00%"));
}

TEST_CASE("train names what is wrong with its input", "[program]") {
  const TemporaryFolder data;
  put_toy_data(data.path());
  const std::string train = "train --data " + quote(data.path());
  constexpr int kInvalidOption = 105;
  CHECK_THAT(Process(train + " --precision fp7").finish(1), ContainsSubstring("fp7"));
  CHECK_THAT(Process(train + " --device cuda:99").finish(1), ContainsSubstring("cuda:99"));
  CHECK_THAT(Process(train + " --epochs 0").finish(kInvalidOption), ContainsSubstring("--epochs"));
  fs::resize_file(data / "train-images-idx3-ubyte.gz", 500);
  CHECK_THAT(Process(train).finish(1), ContainsSubstring("train-images-idx3-ubyte.gz: cut off"));
}

}  // namespace halfwave::training::testing

#include <chrono>
#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "tests/training/program.h"
#include "training/study/protocol.h"

namespace halfwave::training::testing {
namespace {

class ToyStudy {
 public:
  ToyStudy() { put_toy_data(folder_ / "data"); }

  [[nodiscard]] fs::path path(const std::string& name) const { return folder_ / name; }

  [[nodiscard]] std::string command(const std::string& out, const std::string& more) const {
    return "study --images 40 --batch-size 20 --test-images 30 --data " + quote(path("data")) +
           " --out " + quote(path(out)) + " " + more;
  }

  /// Two seeds of arms that between them use every kind of state and chance.
  [[nodiscard]] std::string short_command(const std::string& out,
                                          const std::string& more = "") const {
    return command(out,
                   "--device cpu --epochs 4 --seeds 2 --settings scrambled --cost-seconds 0 "
                   "--arms fp16-fft,e4m3-noise,dropout " +
                       more);
  }

  [[nodiscard]] std::string results(const std::string& out) const {
    return contents(path(out) / "results.jsonl");
  }

  [[nodiscard]] std::vector<nlohmann::json> records(const std::string& out,
                                                    const std::string& type) const {
    std::vector<nlohmann::json> found;
    std::istringstream lines(results(out));
    for (std::string line; std::getline(lines, line);) {
      const auto record = nlohmann::json::parse(line);
      REQUIRE(record.at("format_version") == 1);
      if (record.at("type") == type) found.push_back(record);
    }
    return found;
  }

 private:
  TemporaryFolder folder_;
};

bool holds_file(const fs::path& folder, const std::string& part_of_name) {
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(folder, absent)) {
    if (path.extension() != ".partial" &&
        path.filename().string().find(part_of_name) != std::string::npos) {
      return true;
    }
  }
  return false;
}

}  // namespace

TEST_CASE("The study runs every arm and ends with its verdicts", "[study][program]") {
  const ToyStudy study;
  const std::string output =
      Process(study.command("out",
                            "--device cpu --epochs 1 --seeds 1 --settings small "
                            "--cost-seconds 0.001"))
          .finish();
  CHECK_THAT(output, ContainsSubstring("the cost of the simulation"));
  CHECK(output.ends_with("too few seeds\n"));

  std::map<std::string, double> errors;
  for (const auto& run : study.records("out", "run")) {
    errors[run.at("arm")] = run.at("layers").at(0).at("output");
    const auto& evaluations = run.at("evaluations");
    const bool is_plain = run.at("arm") == "fp32-direct" || run.at("arm") == "dropout";
    CAPTURE(run.at("arm"));
    CHECK((evaluations.at("as_trained") == evaluations.at("fp32")) == is_plain);
    CHECK(run.at("noise_levels").size() ==
          (run.at("arm") == "e4m3-noise" ? run.at("layers").size() : 0));
  }
  CHECK(errors.size() == all_arms().size());
  CHECK(errors["bf16-autocast"] > 1e-3);
  double finer = 0;
  for (const std::string format :
       {"fp32", "fp16", "bf16", "e8m6", "e8m5", "e8m4", "e8m3", "e8m2"}) {
    CHECK(errors[format + "-fft"] > finer);
    finer = errors[format + "-fft"];
  }

  const auto costs = study.records("out", "cost");
  REQUIRE(costs.size() == all_arms().size());
  for (const auto& cost : costs) {
    const std::string arm = cost.at("arm");
    CHECK(cost.at("simulated") ==
          ((arm.ends_with("-fft") && arm != "fp32-fft") || arm == "e4m3-noise"));
    CHECK(cost.at("peak_bytes") > 20 * 16 * 6 * 6 * 2);  // The first layer's output, in bf16.
    CHECK(cost.at("step_joules").is_null());
  }
}

TEST_CASE("Jobs and shards change no figure", "[study][program]") {
  const ToyStudy study;
  Process(study.short_command("whole", "--jobs 1")).finish();
  REQUIRE(study.records("whole", "run").size() == 8);

  Process(study.short_command("jobs", "--jobs 3")).finish();
  CHECK(study.results("jobs") == study.results("whole"));

  Process first(study.short_command("shards", "--shard 0/2"));
  Process second(study.short_command("shards", "--shard 1/2"));
  CHECK_THAT(first.finish(), ContainsSubstring("4 are to do"));
  CHECK_THAT(second.finish(), ContainsSubstring("4 are to do"));
  CHECK(study.results("shards") == study.results("whole"));
}

TEST_CASE("A study that was stopped resumes to the same figures", "[study][program]") {
  const ToyStudy study;
  Process(study.short_command("whole")).finish();
  const std::string command = study.short_command("stopped", "--jobs 1 --checkpoint-seconds 0");
  std::string resumption;

  SECTION("by kill -9") {
    Process victim(command);
    // Frozen, it cannot finish the run between our look at the folder and the kill.
    while (true) {
      REQUIRE(!victim.has_ended());
      kill(victim.id(), SIGSTOP);
      if (holds_file(study.path("stopped/checkpoints"), "e4m3-noise")) break;
      kill(victim.id(), SIGCONT);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    kill(victim.id(), SIGKILL);
    victim.finish(128 + SIGKILL);
    const std::string checkpoint =
        contents(study.path("stopped/checkpoints/scrambled.e4m3-noise.0.checkpoint"));
    const auto header = nlohmann::json::parse(checkpoint.substr(0, checkpoint.find('\n')));
    resumption =
        "e4m3-noise seed 0: resumed at epoch " + std::to_string(header.at("curve").size()) + "\n";
  }
  SECTION("by a full disk") {
    // The limit is in blocks of 512 bytes. It lets a run's record through, but no checkpoint.
    const std::string full = "trap '' XFSZ; ulimit -f 16";
    CHECK_THAT(Process(study.short_command("stopped"), full).finish(1),
               ContainsSubstring("results.jsonl: cannot write"));
    fs::remove(study.path("stopped/runs/scrambled.dropout.1.json"));
    CHECK_THAT(Process(command, full).finish(1), ContainsSubstring(".checkpoint: cannot write"));
    CHECK(!fs::exists(study.path("stopped/results.jsonl")));
    CHECK(fs::is_empty(study.path("stopped/checkpoints")));
  }

  const fs::path finished = study.path("stopped/runs/scrambled.fp16-fft.0.json");
  const fs::file_time_type written = fs::last_write_time(finished);
  const std::string output = Process(command).finish();
  CHECK_THAT(output, !ContainsSubstring(" 0 are to do"));
  if (resumption.empty()) {
    CHECK_THAT(output, !ContainsSubstring("resumed"));
  } else {
    CHECK_THAT(output, ContainsSubstring(resumption));
  }
  CHECK((fs::last_write_time(finished) == written));
  CHECK(study.results("stopped") == study.results("whole"));
  CHECK(!holds_file(study.path("stopped/checkpoints"), ".checkpoint"));
}

TEST_CASE("A study refuses a folder of other data or other sizes", "[study][program]") {
  const ToyStudy study;
  const std::string idle = "--device cpu --cost-seconds 0 --time-limit 0 ";
  CHECK_THAT(Process(study.command("out", idle + "--quick --epochs 3")).finish(),
             ContainsSubstring("The time limit left 25 runs to do"));
  CHECK_THAT(Process(study.command("out", idle + "--epochs 4")).finish(1),
             ContainsSubstring("epochs is 3 there and 4 now"));
  put_toy_data(study.path("data"), 2);
  CHECK_THAT(Process(study.command("out", idle + "--epochs 3")).finish(1),
             ContainsSubstring("data_checksum"));
}

TEST_CASE("No real-valued option takes NaN", "[study][program]") {
  const ToyStudy study;
  constexpr int kInvalidOption = 105;
  for (const std::string option : {"--time-limit", "--cost-seconds", "--checkpoint-seconds"}) {
    CHECK_THAT(Process(study.command("out", option + " nan")).finish(kInvalidOption),
               ContainsSubstring(option + ": nan is not a number"));
  }
  CHECK_THAT(Process("train --learning-rate NaN --data " + quote(study.path("data")))
                 .finish(kInvalidOption),
             ContainsSubstring("--learning-rate: NaN is not a number"));
}

TEST_CASE("On a GPU, graphs and jobs change no figure", "[study][program][gpu]") {
  const ToyStudy study;
  const std::string small = "--epochs 2 --seeds 1 --settings small --cost-seconds 0 ";
  const std::string probe = Process(study.command("probe", small + "--time-limit 0")).finish();
  if (probe.find("(CPU)") != std::string::npos) SKIP("no GPU");
  Process(study.command("eager", small + "--jobs 1 --no-graphs")).finish();
  Process(study.command("graphs", small + "--jobs 4")).finish();
  CHECK(study.results("graphs") == study.results("eager"));
}

}  // namespace halfwave::training::testing

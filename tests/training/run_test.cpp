#include "training/study/run.h"

#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <cmath>

#include "tests/training/fixtures.h"
#include "training/trainer.h"

namespace halfwave::training::testing {
namespace {

/// A run of two epochs, which a test can start from any state after the first.
class ToyRun {
 public:
  Trainer trainer(const Treatment& treatment) {
    return {study_data_.train.at(setting_.name),
            study_data_.task,
            setting_.recipe,
            treatment,
            0,
            lane_};
  }

  /// The record as the store reads it back.
  RunRecord finish(const Arm& arm, const std::vector<float>& state) {
    const Run run{setting_, arm, 0};
    store_.save_checkpoint(run, {{CurvePoint{.epoch = 1}}, state});
    store_.save_run(run, make_run(run, study_data_, store_, lane_, 0, [](int64_t) {}));
    return store_.publish().runs.at(0);
  }

 private:
  static DataSet toy_data() {
    const TemporaryFolder folder;
    put_toy_data(folder.path());
    return load_data_set(folder.path());
  }

  Protocol protocol_{.epochs = 2, .batch_size = 20};
  Setting setting_ = all_settings(protocol_).front();
  Lane lane_{open_device("cpu"), false};
  StudyData study_data_ = prepare_study_data(toy_data(), protocol_, lane_.device());
  TemporaryFolder folder_;
  Store store_{folder_.path(), {}};
};

const Arm& arm_named(const std::string& name) {
  return *std::ranges::find(all_arms(), name, &Arm::name);
}

}  // namespace

TEST_CASE("A run's noise is as large as e4m3's error at the start of its last epoch", "[noise]") {
  using Catch::Matchers::WithinRel;
  ToyRun run;
  Trainer rounded = run.trainer(arm_named("e4m3-fft").treatment);
  rounded.train_epoch(0);
  const std::vector<LayerError> errors = rounded.convolution_errors();

  const RunRecord record = run.finish(arm_named("e4m3-noise"), rounded.state());
  REQUIRE(!errors.empty());
  REQUIRE(record.noise_levels.size() == errors.size());
  for (size_t layer = 0; layer < errors.size(); ++layer) {
    CAPTURE(layer);
    const NoiseLevels& levels = record.noise_levels[layer];
    CHECK(levels.output > 0.01);
    CHECK_THAT(levels.output, WithinRel(errors[layer].output, 1e-6));
    CHECK_THAT(levels.grad_input, WithinRel(errors[layer].grad_input, 1e-6));
    CHECK_THAT(levels.grad_weight, WithinRel(errors[layer].grad_weight, 1e-6));
  }
}

TEST_CASE("A run that diverges is all wrong, and has no NLL, gap or calibration", "[study]") {
  ToyRun run;
  const std::vector<float> state(run.trainer({}).state().size(), std::nanf(""));
  const RunRecord record = run.finish(arm_named("fp32-direct"), state);
  CHECK(record.test_images == 60);  // All there are, though the protocol allows more.
  for (const char* evaluation : {"as_trained", "fp32"}) {
    const Measures& measures = record.evaluations.at(evaluation);
    CHECK(measures.at("test_accuracy") == 0);
    for (const char* name : {"test_nll", "train_test_gap", "calibration_error"}) {
      CAPTURE(evaluation, name);
      CHECK(std::isnan(measures.at(name)));
    }
  }
}

}  // namespace halfwave::training::testing

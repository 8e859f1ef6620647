#include "training/study/run.h"

#include <cmath>
#include <limits>

#include "training/console.h"
#include "training/trainer.h"

namespace halfwave::training {
namespace {

constexpr int64_t kCurveImages = 1000;
constexpr int64_t kTrainImagesScored = 10'000;

Measures measure(TreatedModel& treated, const Examples& train, const StudyData& study_data,
                 Arithmetic arithmetic) {
  const Scores seen = treated.evaluate(train.slice(0, kTrainImagesScored), arithmetic);
  const Scores test = treated.evaluate(study_data.test, arithmetic);
  // A network that diverged is as wrong on both sets, which must not pass for having no gap.
  const auto unless_diverged = [&](double value) {
    return std::isfinite(test.nll) ? value : std::numeric_limits<double>::quiet_NaN();
  };
  return {{"test_accuracy", test.accuracy},
          {"test_nll", test.nll},
          {"train_accuracy", seen.accuracy},
          {"train_test_gap", unless_diverged(seen.accuracy - test.accuracy)},
          {"calibration_error", unless_diverged(test.calibration_error)},
          {"noisy_accuracy", treated.evaluate(study_data.noisy_test, arithmetic).accuracy},
          {"blurred_accuracy", treated.evaluate(study_data.blurred_test, arithmetic).accuracy}};
}

}  // namespace

RunRecord make_run(const Run& run, const StudyData& study_data, const Store& store, Lane& lane,
                   double checkpoint_seconds, const std::function<void(int64_t)>& on_resume) {
  const Examples& train = study_data.train.at(run.setting.name);
  const int64_t epochs = run.setting.recipe.epochs;
  Trainer trainer(train, study_data.task, run.setting.recipe, run.arm.treatment, run.seed, lane);
  TreatedModel& treated = trainer.treated();

  std::vector<CurvePoint> curve;
  if (const std::optional<Checkpoint> checkpoint = store.load_checkpoint(run)) {
    trainer.restore(checkpoint->state);
    curve = checkpoint->curve;
    on_resume(std::ssize(curve));
  }
  Stopwatch since_checkpoint;
  for (int64_t epoch = std::ssize(curve); epoch < epochs; ++epoch) {
    const EpochResult result = trainer.train_epoch(epoch);
    const Scores test = treated.evaluate(study_data.test.slice(0, kCurveImages), Arithmetic::kFp32);
    curve.push_back({epoch + 1, result.loss, result.accuracy, test.nll, test.accuracy});
    // A checkpoint holds neither the generator nor the noise's sizes, which only the start of an
    // epoch sets. So the last epoch and the measures are made in one piece.
    if (epoch + 1 < epochs && since_checkpoint.seconds() >= checkpoint_seconds) {
      store.save_checkpoint(run, {curve, trainer.state()});
      since_checkpoint = {};
    }
  }
  // The runs of one folder must all be measured in one way.
  if (store.revision() > 1) trainer.settle_statistics();
  return {
      .setting = run.setting.name,
      .arm = run.arm.name,
      .seed = run.seed,
      .curve = curve,
      .evaluations = {{"as_trained", measure(treated, train, study_data, Arithmetic::kAsTrained)},
                      {"fp32", measure(treated, train, study_data, Arithmetic::kFp32)}},
      .layers = trainer.convolution_errors(),
      .noise_levels = treated.noise_levels(),
      .test_images = study_data.test.count()};
}

}  // namespace halfwave::training

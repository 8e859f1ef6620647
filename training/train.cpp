#include "training/train.h"

#include <halfwave/functional.h>

#include <vector>

#include "training/console.h"
#include "training/trainer.h"

namespace halfwave::training {
namespace {

struct Outcome {
  models::ConvSettings settings;
  Scores test;
  std::vector<LayerError> errors;
  double seconds = 0;
  bool autocast = false;
};

/// The data on the device, shared by the runs of one command.
class Bench {
 public:
  Bench(const TrainOptions& options, std::ostream& out)
      : options_(options), out_(out), lane_(open_device(options.device), /*use_graphs=*/false) {
    const DataSet data = load_data_set(options.data);
    task_ = data.task;
    train_ = to_examples(data.train)
                 .sample(options.images.value_or(std::ssize(data.train.labels)))
                 .to(lane_.device());
    test_ = to_examples(data.test).to(lane_.device());
    out << "Training " << options.recipe.model << " on " << train_.count() << " images ("
        << device_name(lane_.device()) << ", seed " << options.seed << ")\n";
    flush_output(out);
  }

  Outcome run(const models::ConvSettings& settings) {
    const Recipe& recipe = options_.recipe;
    // Direct convolution computes in its tensors' precision.
    const bool needs_fp32 = settings.algorithm == "direct" && settings.precision == "fp32";
    const Treatment treatment{.convolution = settings, .autocast = recipe.autocast && !needs_fp32};
    // A throwaway step keeps the loading and compiling of kernels out of the time.
    {
      Trainer warm_up(train_, task_, recipe, treatment, options_.seed, lane_);
      warm_up.begin_epoch(0);
      warm_up.step(0);
    }
    Trainer trainer(train_, task_, recipe, treatment, options_.seed, lane_);
    const Stopwatch stopwatch;
    for (int64_t epoch = 0; epoch < recipe.epochs; ++epoch) {
      const std::string label = settings.algorithm + " " + settings.precision + ", epoch " +
                                std::to_string(epoch + 1) + "/" + std::to_string(recipe.epochs);
      const EpochResult result = [&] {
        Progress progress(label, options_.progress);
        return trainer.train_epoch(
            epoch, [&](int64_t done) { progress.update(done, trainer.steps_per_epoch()); });
      }();
      out_ << label << ": training loss " << fixed(result.loss, 4) << ", accuracy "
           << fixed(result.accuracy, 2) << "%, " << fixed(stopwatch.seconds(), 1) << " s\n";
      flush_output(out_);
    }
    const double seconds = stopwatch.seconds();
    trainer.settle_statistics();
    return {settings, trainer.treated().evaluate(test_, Arithmetic::kAsTrained),
            trainer.convolution_errors(), seconds, treatment.autocast};
  }

 private:
  const TrainOptions& options_;
  std::ostream& out_;
  Lane lane_;
  models::Task task_;
  Examples train_;
  Examples test_;
};

void print_outcomes(const std::vector<Outcome>& outcomes, std::ostream& out) {
  std::vector<std::vector<std::string>> rows{
      {"algorithm", "precision", "engine", "test accuracy", "test loss", "conv error", "time"}};
  bool simulated = false;
  for (const Outcome& outcome : outcomes) {
    const bool marked = any_simulated(outcome.errors);
    simulated |= marked;
    rows.push_back({outcome.settings.algorithm, outcome.settings.precision, engines(outcome.errors),
                    fixed(outcome.test.accuracy, 2) + "%", fixed(outcome.test.nll, 4),
                    scientific(worst_output_error(outcome.errors)),
                    fixed(outcome.seconds, 1) + " s", marked ? "*" : ""});
  }
  out << '\n';
  print_table(out, rows, "lllrrrrl");
  out << "\nconv error: the worst layer's relative L2 error against float64, after training.\n";
  if (outcomes.back().autocast)
    out << "Tensors are in bf16, under autocast, and the error includes their rounding.\n";
  if (simulated) {
    out << "* Simulated: rounded as the GPU kernel rounds, but the time is the simulation's.\n";
  }
}

}  // namespace

void train(const TrainOptions& options, const models::ConvSettings& settings, std::ostream& out) {
  check_settings(settings.precision, settings.algorithm);
  print_outcomes({Bench(options, out).run(settings)}, out);
}

std::string model_to_compare(const std::string& device) {
  return open_device(device).is_cpu() ? "depthwise-small" : "replk";
}

void compare(TrainOptions options, std::ostream& out) {
  // So that direct convolution takes about half a minute.
  constexpr int64_t kCpuImages = 24'000;
  constexpr int64_t kReplkImages = 9'600;
  if (!options.images && options.recipe.model == "replk") options.images = kReplkImages;
  if (!options.images && open_device(options.device).is_cpu()) options.images = kCpuImages;
  Bench bench(options, out);
  const std::vector<Outcome> outcomes{bench.run(direct_settings(options.recipe)),
                                      bench.run({"fp32", "fft"}), bench.run({"fp16", "fft"}),
                                      bench.run({"bf16", "fft"})};
  print_outcomes(outcomes, out);
  const Outcome& fp16 = outcomes[2];
  if (!any_simulated(fp16.errors))
    out << "The FFT in fp16 trained " << fixed(outcomes[0].seconds / fp16.seconds, 1)
        << " times as fast as direct convolution.\n";
}

}  // namespace halfwave::training

// The `halfwave` program: its command line.
#include <c10/util/Exception.h>
#include <malloc.h>

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <optional>

#include "training/console.h"
#include "training/study/study.h"
#include "training/study/verdicts.h"
#include "training/train.h"

namespace halfwave::training {
namespace {

constexpr int64_t kMaxEpochs = 10'000;
constexpr int64_t kMaxBatchSize = 8192;
constexpr int64_t kMaxImages = 1'000'000'000;
constexpr uint32_t kMaxSeeds = 1000;

/// NaN compares false with both ends of a range, so CLI11's ranges let it through.
CLI::Validator without_nan(const CLI::Validator& range) {
  const auto refuse_nan = [](const std::string& text) {
    return std::isnan(std::strtod(text.c_str(), nullptr)) ? text + " is not a number" : "";
  };
  return range & CLI::Validator(refuse_nan, "");
}

/// Left to itself, CLI11 reads 010 as octal.
void read_integers_as_decimal(CLI::App& command) {
  const auto to_decimal = [](std::string& text) -> std::string {
    char* end = nullptr;
    const int64_t value = std::strtoll(text.c_str(), &end, 10);
    if (text.empty() || *end != '\0') return '"' + text + "\" is not a whole number";
    text = std::to_string(value);
    return "";
  };
  for (CLI::Option* option : command.get_options()) {
    const std::string type = option->get_type_name();
    if (type.starts_with("INT") || type.starts_with("UINT")) {
      option->transform(CLI::Validator(to_decimal, ""));
    }
  }
}

void add_shared_options(CLI::App& command, std::filesystem::path& data, std::string& device,
                        std::string& model) {
  command.add_option("--data", data, "An .npz file, or a folder of NumPy, IDX or CIFAR-10 files")
      ->envname("HALFWAVE_DATA")
      ->required();
  command.add_option("--device", device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  command.add_option("--model", model, "The network")
      ->check(CLI::IsMember(models::model_names()))
      ->capture_default_str();
}

/// The arguments of `train` or of `compare`. Each needs its own, since CLI11 also gives the
/// environment's values to a command that was not chosen.
class TrainArguments {
 public:
  /// With no default model, the device decides.
  TrainArguments(CLI::App& command, std::string default_model) : model_(std::move(default_model)) {
    add_shared_options(command, options_.data, options_.device, model_);
    command.add_option("--seed", options_.seed, "Fixes the weights and the order of the data")
        ->capture_default_str();
    command.add_option("--epochs", epochs_, "Default: the model's")
        ->check(CLI::Range(int64_t{1}, kMaxEpochs));
    command.add_option("--images", options_.images, "Train on a sample of this many")
        ->check(CLI::Range(int64_t{2}, kMaxImages));
    command.add_option("--batch-size", batch_size_, "Default: the model's")
        ->check(CLI::Range(int64_t{2}, kMaxBatchSize));
    command.add_option("--learning-rate", learning_rate_, "The peak. Default: the model's")
        ->check(without_nan(CLI::PositiveNumber));
    command.add_flag("--progress,!--no-progress", options_.progress, "Show progress (the default)");
  }
  TrainArguments(const TrainArguments&) = delete;
  TrainArguments& operator=(const TrainArguments&) = delete;

  [[nodiscard]] TrainOptions options() const {
    TrainOptions options = options_;
    Recipe& recipe = options.recipe =
        default_recipe(model_.empty() ? model_to_compare(options.device) : model_);
    recipe.epochs = epochs_.value_or(recipe.epochs);
    recipe.batch_size = batch_size_.value_or(recipe.batch_size);
    recipe.learning_rate = learning_rate_.value_or(recipe.learning_rate);
    return options;
  }

 private:
  TrainOptions options_;
  std::string model_;
  std::optional<int64_t> epochs_;
  std::optional<int64_t> batch_size_;
  std::optional<double> learning_rate_;
};

void choose_quick_study(StudyOptions& options) {
  options.protocol.images = 1000;
  options.protocol.epochs = 10;
  options.protocol.batch_size = 50;
  options.protocol.test_images = 2000;
  options.selection.settings = {"small"};
  options.selection.arms = {"fp32-direct", "fp32-fft", "fp16-fft", "bf16-fft", "e4m3-fft"};
  options.selection.seeds = 5;
}

void add_study_options(CLI::App& command, StudyOptions& options) {
  const auto add = [&](const char* name, auto& value, const char* help,
                       const CLI::Validator& rule) {
    return command.add_option(name, value, help)->check(rule)->capture_default_str();
  };
  const auto range = [](int64_t lowest, int64_t highest) { return CLI::Range(lowest, highest); };
  Protocol& protocol = options.protocol;
  Selection& selection = options.selection;

  // CLI11 applies options in the order in which they are added, so the rest override this one.
  command.add_flag_callback(
      "--quick", [&] { choose_quick_study(options); },
      "One smaller setting, five arms, five seeds");
  add_shared_options(command, options.data, options.device, protocol.model);
  command.add_option("--out", options.out, "The folder of results, new or to resume")->required();
  add("--seeds", selection.seeds, "Runs of each arm in each setting", range(1, kMaxSeeds));
  add("--settings", selection.settings, "With commas", CLI::IsMember(selection.settings))
      ->delimiter(',');
  add("--arms", selection.arms, "With commas", CLI::IsMember(selection.arms))
      ->delimiter(',')
      ->default_str("all");
  command.add_option_function<std::string>(
      "--shard", [&](const std::string& text) { selection.shard = parse_shard(text); },
      "I/N: make every Nth run from the Ith, counting from 0");
  command
      .add_option_function<std::vector<std::string>>(
          "--margin",
          [&](const std::vector<std::string>& texts) { options.margins = parse_margins(texts); },
          "MEASURE=VALUE, with commas: the least change that matters")
      ->delimiter(',');
  add("--images", protocol.images, "Training images in the small settings", range(2, kMaxImages));
  add("--test-images", protocol.test_images, "Test images, at most", range(1, kMaxImages));
  add("--epochs", protocol.epochs, "Of the small settings", range(1, kMaxEpochs));
  add("--full-epochs", protocol.full_epochs, "Of the full setting", range(1, kMaxEpochs));
  add("--batch-size", protocol.batch_size, "Images in a step", range(2, kMaxBatchSize));
  command.add_option("--jobs", options.jobs, "Runs at once. Default: one for each core, up to 8")
      ->check(range(1, kMaxJobs));
  command.add_flag("--graphs,!--no-graphs", options.graphs,
                   "Replay steps as CUDA graphs (default)");
  add("--cost-seconds", options.cost_seconds, "Time each arm for this long; 0 for no costs",
      without_nan(CLI::Range(0.0, 600.0)));
  add("--checkpoint-seconds", options.checkpoint_seconds, "The least time between checkpoints",
      without_nan(CLI::NonNegativeNumber));
  command.add_option("--time-limit", options.time_limit, "Start no run after this many seconds")
      ->check(without_nan(CLI::NonNegativeNumber));
}

/// By default glibc hands large blocks back to the system, and each step on the CPU then spends
/// about a fifth of its time faulting them in again.
void keep_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
}

int run(int argc, char** argv) {
  keep_freed_memory();
  CLI::App app("Trains small CNNs through mixed-precision FFT convolution.", "halfwave");
  app.set_version_flag("--version", HALFWAVE_PROGRAM_VERSION);
  app.require_subcommand(1);

  models::ConvSettings settings{"fp16", "fft"};
  CLI::App& train_command = *app.add_subcommand("train", "Train one network");
  TrainArguments train_arguments(train_command, "depthwise-small");
  const CLI::Option* precision = train_command.add_option(
      "--precision", settings.precision,
      "auto, fp64, fp32, fp16, bf16 or eXmY. Default: fp16, or the tensors' with "
      "--algorithm direct");
  train_command.add_option("--algorithm", settings.algorithm, "auto, fft, direct or an engine")
      ->capture_default_str();
  train_command.callback([&] {
    const TrainOptions options = train_arguments.options();
    if (precision->empty() && settings.algorithm == "direct")
      settings = direct_settings(options.recipe);
    train(options, settings, std::cout);
  });

  CLI::App& compare_command = *app.add_subcommand(
      "compare", "Train with direct convolution and with FFT fp32, fp16 and bf16");
  TrainArguments compare_arguments(compare_command, "");
  compare_command.callback([&] { compare(compare_arguments.options(), std::cout); });

  StudyOptions study_options;
  CLI::App& study_command =
      *app.add_subcommand("study", "Measure what each precision does, in paired runs");
  add_study_options(study_command, study_options);
  study_command.callback([&] { study(study_options, std::cout, std::cerr); });

  for (CLI::App* command : app.get_subcommands({})) read_integers_as_decimal(*command);
  CLI11_PARSE(app, argc, argv);
  return 0;
}

}  // namespace
}  // namespace halfwave::training

int main(int argc, char** argv) {
  try {
    const int status = halfwave::training::run(argc, argv);
    halfwave::training::flush_output(std::cout);
    return status;
  } catch (const c10::Error& error) {
    std::cerr << "halfwave: " << error.what_without_backtrace() << '\n';
  } catch (const std::exception& error) {
    std::cerr << "halfwave: " << error.what() << '\n';
  }
  return 1;
}

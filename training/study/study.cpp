#include "training/study/study.h"

#include <ATen/Parallel.h>
#include <torch/version.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>

#include "training/console.h"
#include "training/study/costs.h"
#include "training/study/run.h"
#include "training/study/verdicts.h"

namespace halfwave::training {
namespace {

class Study {
 public:
  Study(const StudyOptions& options, at::Device device, const DataSet& data, std::ostream& log)
      : options_(options),
        device_(device),
        log_(log),
        store_(options.out, {options.protocol, checksum(data), device_name(device), TORCH_VERSION,
                             std::ssize(data.test.labels)}),
        study_data_(prepare_study_data(data, options.protocol, device)),
        pending_(select_runs(options.protocol, options.selection)) {
    const size_t finished = std::erase_if(pending_, [&](auto& run) { return store_.has_run(run); });
    log_ << "Studying " << options.protocol.model << " (" << device_name(device)
         << "): " << finished << " runs are done and " << pending_.size() << " are to do\n";
  }

  /// Gives each arm the device to itself, before the runs share it.
  void visit_arms() {
    const Setting setting = all_settings(options_.protocol).front();
    Lane lane(device_, options_.graphs);
    for (const Arm& arm : select_arms(options_.selection)) {
      // One shard takes all the costs, so that they come from one device.
      const bool needs_cost = options_.selection.shard.index == 0 && options_.cost_seconds > 0 &&
                              !store_.has_cost(arm.name);
      const bool needs_warm_up = device_.is_cuda() && !pending_.empty();
      if (!needs_cost && !needs_warm_up) continue;
      Trainer trainer(study_data_.train.at(setting.name), study_data_.task, setting.recipe,
                      arm.treatment, 0, lane);
      if (needs_cost) store_.save_cost(measure_cost(arm, trainer, lane, options_.cost_seconds));
      if (needs_warm_up) warm_up(trainer);
      log_ << (needs_cost ? "Measured the cost of " : "Prepared ") << arm.name << '\n';
    }
  }

  void make_runs() {
    const int cores = static_cast<int>(std::thread::hardware_concurrency());
    const int64_t jobs = options_.jobs > 0 ? options_.jobs : std::clamp(cores, 1, 8);
    {
      std::vector<std::jthread> workers(std::min(jobs, std::ssize(pending_)));
      for (std::jthread& worker : workers) worker = std::jthread([this] { work(); });
    }
    if (failure_) std::rethrow_exception(failure_);
    if (done_ < pending_.size()) {
      log_ << "The time limit left " << pending_.size() - done_ << " runs to do\n";
    }
  }

  void conclude(std::ostream& out) const {
    const Results results = store_.publish(options_.margins);
    out << results.runs.size() << " runs are in " << store_.results_path().string() << '\n';
    if (results.unstamped_runs > 0) {
      out << results.unstamped_runs
          << " runs do not record their configuration, so one copied in from a study of other data "
             "would go unnoticed\n";
    }
    print_costs(results.costs, out);
    print_verdicts(results.runs, results.comparisons, options_.margins, out);
  }

 private:
  /// Loading a GPU library or making a plan can wait for the whole device, which would break the
  /// capture of another thread's graph. So all that a run does is first done here.
  void warm_up(Trainer& trainer) const {
    trainer.begin_epoch(0);
    trainer.descend();
    trainer.treated().evaluate(study_data_.test, Arithmetic::kAsTrained);
    trainer.convolution_errors();
  }

  void work() {
    try {
      at::init_num_threads();
      Lane lane(device_, options_.graphs);
      while (stopwatch_.seconds() < options_.time_limit) {
        const size_t index = next_++;
        if (index >= pending_.size()) break;
        const Run& run = pending_[index];
        const Stopwatch stopwatch;
        const RunRecord record =
            make_run(run, study_data_, store_, lane, options_.checkpoint_seconds,
                     [&](int64_t epoch) { announce_resumption(run, epoch); });
        store_.save_run(run, record);
        announce(record, stopwatch.seconds());
      }
    } catch (...) {
      next_ = pending_.size();
      const std::scoped_lock lock(reporting_);
      if (!failure_) failure_ = std::current_exception();
    }
  }

  void announce_resumption(const Run& run, int64_t epoch) {
    const std::scoped_lock lock(reporting_);
    log_ << run.setting.name << ' ' << run.arm.name << " seed " << run.seed << ": resumed at epoch "
         << epoch << '\n';
  }

  void announce(const RunRecord& record, double seconds) {
    const Measures& measures = record.evaluations.at("as_trained");
    const std::scoped_lock lock(reporting_);
    log_ << '[' << ++done_ << '/' << pending_.size() << ", " << fixed(stopwatch_.seconds(), 0)
         << " s] " << record.setting << ' ' << record.arm << " seed " << record.seed << ": train "
         << fixed(measures.at("train_accuracy"), 2) << "%, test "
         << fixed(measures.at("test_accuracy"), 2) << "%, in " << fixed(seconds, 1) << " s\n";
  }

  const StudyOptions& options_;
  at::Device device_;
  std::ostream& log_;
  Stopwatch stopwatch_;
  Store store_;
  StudyData study_data_;
  std::vector<Run> pending_;
  std::atomic<size_t> next_ = 0;
  std::mutex reporting_;  // Guards log_ and the two below.
  size_t done_ = 0;
  std::exception_ptr failure_;
};

}  // namespace

void study(const StudyOptions& options, std::ostream& out, std::ostream& log) {
  // The order of a CPU's sums depends on the number of threads, and the figures must not.
  at::set_num_threads(1);
  const at::Device device = open_device(options.device);
  Study study(options, device, load_data_set(options.data), log);
  study.visit_arms();
  study.make_runs();
  study.conclude(out);
}

}  // namespace halfwave::training

#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "training/study/protocol.h"
#include "training/study/records.h"

namespace halfwave::training {

/// All that decides a run's figures, besides its setting, arm and seed.
struct Configuration {
  Protocol protocol;
  uint32_t data_checksum = 0;
  std::string device;
  std::string torch_version;
  int64_t test_images_in_data = 0;
};

struct Results {
  std::vector<RunRecord> runs;
  std::vector<CostRecord> costs;
  std::vector<Comparison> comparisons;
  int unstamped_runs = 0;  ///< Nothing shows what data or device they were made with.
};

/// A study's folder. Each run has its own file, so threads and processes can share the folder.
/// Faults throw FileError.
class Store {
 public:
  /// Starts a new or empty folder, or resumes one of the same configuration. Refuses any other,
  /// and one that holds a run or a cost of any other.
  Store(std::filesystem::path folder, const Configuration& configuration);

  /// See kRevision. A folder keeps the one that it was started with.
  [[nodiscard]] int revision() const { return revision_; }

  /// This and has_cost say what the folder held when it was opened.
  [[nodiscard]] bool has_run(const Run& run) const;
  /// Also removes the run's checkpoint.
  void save_run(const Run& run, const RunRecord& record) const;

  [[nodiscard]] bool has_cost(const std::string& arm) const;
  void save_cost(const CostRecord& record) const;

  [[nodiscard]] std::optional<Checkpoint> load_checkpoint(const Run& run) const;
  void save_checkpoint(const Run& run, const Checkpoint& checkpoint) const;

  /// Compares all finished runs in the folder, whoever made them, and writes results_path().
  [[nodiscard]] Results publish(const Margins& margins = {}) const;
  [[nodiscard]] std::filesystem::path results_path() const { return folder_ / "results.jsonl"; }

 private:
  /// The runs and costs, each once and in order, with no comparisons.
  [[nodiscard]] Results read_results() const;
  [[nodiscard]] std::filesystem::path run_path(const Run& run) const;
  [[nodiscard]] std::filesystem::path cost_path(const std::string& arm) const;
  [[nodiscard]] std::filesystem::path checkpoint_path(const Run& run) const;

  std::filesystem::path folder_;
  Configuration configuration_;
  std::string release_;  ///< Of Halfwave, that started the folder. Any later one may go on with it.
  int revision_ = kRevision;
  uint32_t stamp_ = 0;  ///< A checksum of the configuration, which each record carries.
  std::set<std::string> found_;
};

}  // namespace halfwave::training

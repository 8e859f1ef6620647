// The command `halfwave study`. No torch header.
#pragma once

#include <filesystem>
#include <limits>
#include <ostream>
#include <string>

#include "training/study/protocol.h"
#include "training/study/records.h"

namespace halfwave::training {

/// Each job needs a GPU stream of its own, and torch's pool has 32.
constexpr int kMaxJobs = 32;

struct StudyOptions {
  std::filesystem::path data;
  std::filesystem::path out;
  std::string device = "auto";
  Protocol protocol;
  Selection selection;
  Margins margins;  ///< They change the verdicts, and no run.
  // The rest change no figure but the costs.
  int jobs = 0;  ///< Runs at once. 0 is one for each core, up to 8.
  bool graphs = true;
  double cost_seconds = 1;  ///< For each arm. 0 leaves the costs out.
  double checkpoint_seconds = 30;
  double time_limit = std::numeric_limits<double>::infinity();  ///< No run starts after it.
};

/// Makes the selected runs that the folder lacks, then prints the costs and the verdicts.
/// Progress goes to `log`. It sets torch to one thread for each operation, for the whole process.
void study(const StudyOptions& options, std::ostream& out, std::ostream& log);

}  // namespace halfwave::training

#include "training/study/store.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include "training/file_error.h"
#include "training/study/files.h"
#include "training/study/records_json.h"
#include "training/study/verdicts.h"

namespace halfwave::training {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

std::string to_line(const std::string& type, json record) {
  record["type"] = type;
  record["format_version"] = kFormatVersion;
  return record.dump() + '\n';
}

/// Hands a line's JSON to `convert`, and blames the file for anything that is wrong with it.
/// `remedy` follows the message for a damaged file.
template <class Convert>
auto from_line(const fs::path& path, std::string_view line, const std::string& remedy,
               Convert convert) {
  try {
    const json record = json::parse(line);
    const int version = record.at("format_version");
    if (version != kFormatVersion) {
      throw FileError(path, "has format version " + std::to_string(version) +
                                ", but this program reads version " +
                                std::to_string(kFormatVersion));
    }
    return convert(record);
  } catch (const json::exception& error) {
    throw FileError(path, std::string("is damaged (") + error.what() + "). " + remedy);
  }
}

template <class Record>
std::vector<Record> read_records(const fs::path& folder, const std::string& remedy) {
  std::vector<Record> records;
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (path.extension() != ".json") continue;
    records.push_back(from_line(path, read_file(path), remedy,
                                [](const json& record) { return record.get<Record>(); }));
  }
  return records;
}

json describe(const Configuration& configuration) {
  json settings;
  for (const Setting& setting : all_settings(configuration.protocol)) {
    settings[setting.name] = setting;
  }
  json arms;
  for (const auto& [name, treatment] : all_arms()) {
    arms.push_back({{"name", name},
                    {"precision", treatment.convolution.precision},
                    {"algorithm", treatment.convolution.algorithm},
                    {"autocast", treatment.autocast},
                    {"noise_format", treatment.noise_format},
                    {"dropout", treatment.dropout}});
  }
  return {{"settings", settings},
          {"arms", arms},
          {"test_images", configuration.protocol.test_images},
          {"data_checksum", configuration.data_checksum},
          {"device", configuration.device},
          {"histogram",
           {{"lowest_log10", LayerError::kLowestLog10}, {"bin_width", LayerError::kBinWidth}}},
          {"versions",
           {{"halfwave", HALFWAVE_PROGRAM_VERSION}, {"torch", configuration.torch_version}}}};
}

void require_same(const fs::path& path, const std::string& header_line) {
  const json wanted = json::parse(header_line).flatten();
  const json found = from_line(path, read_file(path), "Choose another --out.",
                               [](const json& in) { return in.flatten(); });
  for (const auto& [key, value] : wanted.items()) {
    const json there = found.value(key, json());
    if (there == value) continue;
    throw FileError(path.parent_path(), "holds a study of another configuration: " + key.substr(1) +
                                            " is " + there.dump() + " there and " + value.dump() +
                                            " now. Choose another --out.");
  }
}

void require_empty(const fs::path& folder) {
  for (const fs::path& path : fs::directory_iterator(folder)) {
    if (path.filename() == FolderLock::kFileName || path.extension() == kPartialExtension) continue;
    throw FileError(folder, "is not empty and has no study.json. Choose another --out.");
  }
}

uint32_t crc(const json& curve, std::string_view state) {
  const std::string bytes = curve.dump().append(state);
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

size_t rank(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) - names.begin();
}

}  // namespace

Store::Store(fs::path folder, const Configuration& configuration)
    : folder_(std::move(folder)), header_line_(to_line("study", describe(configuration))) {
  fs::create_directories(folder_);
  const FolderLock lock(folder_);
  const fs::path header_path = folder_ / "study.json";
  if (fs::exists(header_path)) {
    require_same(header_path, header_line_);
  } else {
    require_empty(folder_);
    write_atomically(header_path, header_line_);
  }
  for (const char* part : {"runs", "costs", "checkpoints"}) fs::create_directories(folder_ / part);
}

bool Store::has_run(const Run& run) const { return fs::exists(run_path(run)); }

void Store::save_run(const Run& run, const RunRecord& record) const {
  write_atomically(run_path(run), to_line("run", record));
  fs::remove(checkpoint_path(run));
}

bool Store::has_cost(const std::string& arm) const { return fs::exists(cost_path(arm)); }

void Store::save_cost(const CostRecord& record) const {
  write_atomically(cost_path(record.arm), to_line("cost", record));
}

std::optional<Checkpoint> Store::load_checkpoint(const Run& run) const {
  const fs::path path = checkpoint_path(run);
  if (!fs::exists(path)) return std::nullopt;
  const std::string contents = read_file(path);
  const std::string_view line = std::string_view(contents).substr(0, contents.find('\n') + 1);
  const std::string_view bytes = std::string_view(contents).substr(line.size());
  const std::string remedy = "Remove it to start that run again.";
  return from_line(path, line, remedy, [&](const json& header) {
    if (header.at("crc32") != crc(header.at("curve"), bytes)) {
      throw FileError(path, "is damaged (wrong checksum). " + remedy);
    }
    Checkpoint checkpoint{header.at("curve"), std::vector<float>(bytes.size() / sizeof(float))};
    std::memcpy(checkpoint.state.data(), bytes.data(), checkpoint.state.size() * sizeof(float));
    return checkpoint;
  });
}

void Store::save_checkpoint(const Run& run, const Checkpoint& checkpoint) const {
  const std::string_view bytes(reinterpret_cast<const char*>(checkpoint.state.data()),
                               checkpoint.state.size() * sizeof(float));
  write_atomically(
      checkpoint_path(run),
      to_line("checkpoint", {{"curve", checkpoint.curve}, {"crc32", crc(checkpoint.curve, bytes)}})
          .append(bytes));
}

Results Store::publish() const {
  // Else a shard that read the folder first could write last, and drop another's runs.
  const FolderLock lock(folder_);
  Results results{
      read_records<RunRecord>(folder_ / "runs", "Remove it to make that run again."),
      read_records<CostRecord>(folder_ / "costs", "Remove it to measure that cost again."),
      {}};
  const std::vector<std::string> settings = names_of(all_settings({}));
  const std::vector<std::string> arms = names_of(all_arms());
  std::ranges::sort(results.runs, {}, [&](const RunRecord& run) {
    return std::tuple(rank(settings, run.setting), rank(arms, run.arm), run.seed);
  });
  std::ranges::sort(results.costs, {},
                    [&](const CostRecord& cost) { return rank(arms, cost.arm); });
  results.comparisons = compare_arms(results.runs);

  std::string lines = header_line_;
  for (const RunRecord& run : results.runs) lines += to_line("run", run);
  for (const CostRecord& cost : results.costs) lines += to_line("cost", cost);
  for (const Comparison& comparison : results.comparisons) {
    lines += to_line("comparison", comparison);
  }
  write_atomically(results_path(), lines);
  return results;
}

fs::path Store::run_path(const Run& run) const { return folder_ / "runs" / (run.name() + ".json"); }

fs::path Store::cost_path(const std::string& arm) const {
  return folder_ / "costs" / (arm + ".json");
}

fs::path Store::checkpoint_path(const Run& run) const {
  return folder_ / "checkpoints" / (run.name() + ".checkpoint");
}

}  // namespace halfwave::training

#include "training/study/store.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <tuple>
#include <utility>

#include "training/data/listing.h"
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

json stamped(json record, uint32_t stamp) {
  record["configuration"] = stamp;
  return record;
}

[[noreturn]] void refuse_foreign(const fs::path& path) {
  throw FileError(path, "comes from a study of another configuration. Move it out of this folder.");
}

/// Only a folder of revision 1 has records with no stamp.
void require_stamp(const fs::path& path, const json& record, uint32_t stamp, int revision) {
  if (record.contains("configuration") ? record.at("configuration") != stamp : revision > 1) {
    refuse_foreign(path);
  }
}

/// Compares all that a run with no stamp says of its configuration.
bool fits(const RunRecord& run, const Configuration& configuration) {
  const std::vector<Setting> settings = all_settings(configuration.protocol);
  const auto setting = std::ranges::find(settings, run.setting, &Setting::name);
  return setting != settings.end() && std::ssize(run.curve) == setting->recipe.epochs &&
         run.test_images ==
             std::min(configuration.protocol.test_images, configuration.test_images_in_data);
}

std::string name_of(const RunRecord& run) { return run_name(run.setting, run.arm, run.seed); }
std::string name_of(const CostRecord& cost) { return cost.arm; }

/// A record is known by its contents and not by its file's name, so a copy counts once.
template <class Record, class Check>
std::vector<Record> read_records(const fs::path& folder, const std::string& remedy, Check check) {
  std::vector<Record> records;
  std::map<std::string, std::pair<fs::path, size_t>> seen;
  for (const fs::path& path : list_files(folder)) {
    if (path.extension() != ".json") continue;
    Record record = from_line(path, read_file(path), remedy, [&](const json& in) {
      auto whole = in.get<Record>();
      check(path, in);
      return whole;
    });
    const auto [first, is_new] = seen.try_emplace(name_of(record), path, records.size());
    const auto& [first_path, index] = first->second;
    if (is_new) {
      records.push_back(std::move(record));
    } else if (json(record).dump() != json(records[index]).dump()) {
      throw FileError(path, "holds other figures for " + first->first + " than " +
                                first_path.string() + ". Move one of them out of this folder.");
    }
  }
  return records;
}

json describe(const Configuration& configuration, int revision, const std::string& release) {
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
  return {{"revision", revision},
          {"settings", settings},
          {"arms", arms},
          {"test_images", configuration.protocol.test_images},
          {"data_checksum", configuration.data_checksum},
          {"device", configuration.device},
          {"histogram",
           {{"lowest_log10", LayerError::kLowestLog10}, {"bin_width", LayerError::kBinWidth}}},
          {"versions", {{"halfwave", release}, {"torch", configuration.torch_version}}}};
}

void require_same(const fs::path& path, const json& stored, const json& description) {
  const json wanted = description.flatten();
  const json found = stored.flatten();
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
    if (is_hidden(path) || path.extension() == kPartialExtension) continue;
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
    : folder_(std::move(folder)),
      configuration_(configuration),
      release_(HALFWAVE_PROGRAM_VERSION) {
  fs::create_directories(folder_);
  const FolderLock lock(folder_);
  const fs::path header_path = folder_ / "study.json";
  if (fs::exists(header_path)) {
    from_line(header_path, read_file(header_path), "Choose another --out.", [&](json stored) {
      stored.emplace("revision", 1);
      revision_ = std::min(stored.at("revision").get<int>(), kRevision);
      release_ = stored.at("versions").at("halfwave");
      require_same(header_path, stored, describe(configuration, revision_, release_));
    });
  } else {
    require_empty(folder_);
    write_atomically(header_path, to_line("study", describe(configuration, revision_, release_)));
  }
  stamp_ = crc(describe(configuration, revision_, release_), "");
  for (const char* part : {"runs", "costs", "checkpoints"}) fs::create_directories(folder_ / part);

  const Results results = read_results();
  for (const RunRecord& run : results.runs) found_.insert(name_of(run));
  for (const CostRecord& cost : results.costs) found_.insert(name_of(cost));
}

bool Store::has_run(const Run& run) const { return found_.contains(run.name()); }

void Store::save_run(const Run& run, const RunRecord& record) const {
  write_atomically(run_path(run), to_line("run", stamped(record, stamp_)));
  if (fs::is_regular_file(checkpoint_path(run))) fs::remove(checkpoint_path(run));
}

bool Store::has_cost(const std::string& arm) const { return found_.contains(arm); }

void Store::save_cost(const CostRecord& record) const {
  write_atomically(cost_path(record.arm), to_line("cost", stamped(record, stamp_)));
}

std::optional<Checkpoint> Store::load_checkpoint(const Run& run) const {
  const fs::path path = checkpoint_path(run);
  if (!fs::is_regular_file(path)) return std::nullopt;
  const std::string contents = read_file(path);
  const std::string_view line = std::string_view(contents).substr(0, contents.find('\n') + 1);
  const std::string_view bytes = std::string_view(contents).substr(line.size());
  const std::string remedy = "Remove it to start that run again.";
  return from_line(path, line, remedy, [&](const json& header) {
    if (header.at("crc32") != crc(header.at("curve"), bytes)) {
      throw FileError(path, "is damaged (wrong checksum). " + remedy);
    }
    require_stamp(path, header, stamp_, revision_);
    Checkpoint checkpoint{header.at("curve"), std::vector<float>(bytes.size() / sizeof(float))};
    std::memcpy(checkpoint.state.data(), bytes.data(), checkpoint.state.size() * sizeof(float));
    return checkpoint;
  });
}

void Store::save_checkpoint(const Run& run, const Checkpoint& checkpoint) const {
  const std::string_view bytes(reinterpret_cast<const char*>(checkpoint.state.data()),
                               checkpoint.state.size() * sizeof(float));
  const json header{{"curve", checkpoint.curve}, {"crc32", crc(checkpoint.curve, bytes)}};
  write_atomically(checkpoint_path(run),
                   to_line("checkpoint", stamped(header, stamp_)).append(bytes));
}

Results Store::read_results() const {
  const auto check = [&](const fs::path& path, const json& record) {
    require_stamp(path, record, stamp_, revision_);
  };
  int unstamped_runs = 0;
  const auto check_run = [&](const fs::path& path, const json& record) {
    check(path, record);
    if (record.contains("configuration")) return;
    if (!fits(record.get<RunRecord>(), configuration_)) refuse_foreign(path);
    ++unstamped_runs;
  };
  Results results{
      read_records<RunRecord>(folder_ / "runs", "Remove it to make that run again.", check_run),
      read_records<CostRecord>(folder_ / "costs", "Remove it to measure that cost again.", check),
      {},
      unstamped_runs};
  const std::vector<std::string> settings = names_of(all_settings({}));
  const std::vector<std::string> arms = names_of(all_arms());
  std::ranges::sort(results.runs, {}, [&](const RunRecord& run) {
    return std::tuple(rank(settings, run.setting), rank(arms, run.arm), run.seed);
  });
  std::ranges::sort(results.costs, {},
                    [&](const CostRecord& cost) { return rank(arms, cost.arm); });
  return results;
}

Results Store::publish(const Margins& margins) const {
  // Else a shard that read the folder first could write last, and drop another's runs.
  const FolderLock lock(folder_);
  Results results = read_results();
  results.comparisons = compare_arms(results.runs, margins);

  // With these, a reader can tell that the file was cut.
  json header = describe(configuration_, revision_, release_);
  header["counts"] = {{"run", results.runs.size()},
                      {"cost", results.costs.size()},
                      {"comparison", results.comparisons.size()}};
  std::string lines = to_line("study", header);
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

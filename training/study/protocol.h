// What the study trains. No torch header.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "training/recipe.h"

namespace halfwave::training {

constexpr std::string_view kBaselineArm = "fp32-direct";

struct Arm {
  std::string name;
  Treatment treatment;
};

/// Every arm, the baseline first.
const std::vector<Arm>& all_arms();

/// The sizes that a user may choose. A folder of results belongs to one protocol.
struct Protocol {
  std::string model = "depthwise-small";
  int64_t images = 5000;  ///< Training images in the small settings.
  int64_t epochs = 15;    ///< Of the small settings.
  int64_t full_epochs = 4;
  int64_t batch_size = 250;
  int64_t test_images = 10'000;
};

struct Setting {
  std::string name;
  int64_t images = 0;    ///< At most.
  double scrambled = 0;  ///< The share of training labels that are wrong.
  Recipe recipe;
};

std::vector<Setting> all_settings(const Protocol& protocol);

template <class Named>
std::vector<std::string> names_of(const std::vector<Named>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Named& item : items) names.push_back(item.name);
  return names;
}

/// Part `index` of `count`, from 0.
struct Shard {
  int64_t index = 0;
  int64_t count = 1;
};

/// Reads "I/N". Throws std::invalid_argument.
Shard parse_shard(std::string_view text);

/// Which of a protocol's runs to make. Commands that differ only in this can share a folder.
struct Selection {
  std::vector<std::string> settings = names_of(all_settings({}));
  std::vector<std::string> arms = names_of(all_arms());
  uint32_t seeds = 10;
  Shard shard;
};

inline std::string run_name(const std::string& setting, const std::string& arm, uint32_t seed) {
  return setting + "." + arm + "." + std::to_string(seed);
}

struct Run {
  Setting setting;
  Arm arm;
  uint32_t seed = 0;

  [[nodiscard]] std::string name() const { return run_name(setting.name, arm.name, seed); }
};

/// The chosen arms and the baseline, which is always chosen.
std::vector<Arm> select_arms(const Selection& selection);

/// Seed by seed, so that a study that is cut short is still balanced.
std::vector<Run> select_runs(const Protocol& protocol, const Selection& selection);

}  // namespace halfwave::training

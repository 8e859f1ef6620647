#include "training/study/protocol.h"

#include <algorithm>
#include <charconv>
#include <limits>
#include <stdexcept>

namespace halfwave::training {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

bool parse_integer(std::string_view text, int64_t& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

const std::vector<Arm>& all_arms() {
  const auto fft = [](const std::string& precision) {
    return Arm{precision + "-fft", {.convolution = {precision, "fft"}}};
  };
  static const std::vector<Arm> arms{
      {std::string(kBaselineArm), {}},
      fft("fp32"),
      {"bf16-autocast", {.convolution = {"auto", "direct"}, .autocast = true}},
      fft("fp16"),
      fft("bf16"),
      fft("e4m3"),
      fft("e8m6"),
      fft("e8m5"),
      fft("e8m4"),
      fft("e8m3"),
      fft("e8m2"),
      {"e4m3-noise", {.noise_format = "e4m3"}},
      {"dropout", {.dropout = 0.5}}};
  return arms;
}

std::vector<Setting> all_settings(const Protocol& protocol) {
  // No decay, smoothing or augmentation: the arms are to be the only regularisers.
  const auto recipe = [&](int64_t epochs) {
    return Recipe{.model = protocol.model,
                  .epochs = epochs,
                  .batch_size = protocol.batch_size,
                  .learning_rate = 4e-3};
  };
  return {{"small", protocol.images, 0, recipe(protocol.epochs)},
          {"scrambled", protocol.images, 0.2, recipe(protocol.epochs)},
          {"full", std::numeric_limits<int32_t>::max(), 0, recipe(protocol.full_epochs)}};
}

Shard parse_shard(std::string_view text) {
  Shard shard;
  const size_t slash = text.find('/');
  if (slash == std::string_view::npos || !parse_integer(text.substr(0, slash), shard.index) ||
      !parse_integer(text.substr(slash + 1), shard.count) || shard.index < 0 ||
      shard.index >= shard.count) {
    throw std::invalid_argument("--shard takes I/N with I from 0 to N - 1, not \"" +
                                std::string(text) + "\"");
  }
  return shard;
}

std::vector<Arm> select_arms(const Selection& selection) {
  std::vector<Arm> arms = all_arms();
  std::erase_if(arms, [&](const Arm& arm) {
    return arm.name != kBaselineArm && !contains(selection.arms, arm.name);
  });
  return arms;
}

std::vector<Run> select_runs(const Protocol& protocol, const Selection& selection) {
  const std::vector<Arm> arms = select_arms(selection);
  std::vector<Run> runs;
  int64_t number = 0;
  for (uint32_t seed = 0; seed < selection.seeds; ++seed) {
    for (const Setting& setting : all_settings(protocol)) {
      if (!contains(selection.settings, setting.name)) continue;
      for (const Arm& arm : arms) {
        if (number++ % selection.shard.count == selection.shard.index) {
          runs.push_back({setting, arm, seed});
        }
      }
    }
  }
  return runs;
}

}  // namespace halfwave::training

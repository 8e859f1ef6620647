#include <ATen/CPUGeneratorImpl.h>

#include <array>
#include <mutex>
#include <stdexcept>

#include "models/network.h"

namespace halfwave::models {
namespace {

struct Entry {
  std::string_view name;
  Network (*build)(const Task&, const ConvSettings&);
};

constexpr std::array kCatalogue{Entry{"lenet", lenet}, Entry{"depthwise-small", depthwise_small},
                                Entry{"depthwise-large", depthwise_large}, Entry{"replk", replk},
                                Entry{"long-conv", long_conv_small}};

}  // namespace

std::vector<std::string> model_names() {
  std::vector<std::string> names;
  names.reserve(kCatalogue.size());
  for (const Entry& entry : kCatalogue) names.emplace_back(entry.name);
  return names;
}

Network make_network(std::string_view name, const Task& task, const ConvSettings& settings,
                     uint64_t seed) {
  for (const Entry& entry : kCatalogue) {
    if (entry.name != name) continue;
    // torch's modules can draw their weights only from the one default generator.
    static std::mutex default_generator_in_use;
    const std::scoped_lock lock(default_generator_in_use);
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    generator.set_current_seed(seed);
    return entry.build(task, settings);
  }
  throw std::invalid_argument("there is no model named \"" + std::string(name) + "\"");
}

}  // namespace halfwave::models

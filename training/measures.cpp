#include "training/measures.h"

#include <algorithm>
#include <cmath>

namespace halfwave::training {

double worst_output_error(const std::vector<LayerError>& layers) {
  double worst = 0;
  for (const LayerError& layer : layers) {
    if (std::isnan(layer.output) || layer.output > worst) worst = layer.output;
  }
  return worst;
}

std::string engines(const std::vector<LayerError>& layers) {
  std::string names;
  for (const LayerError& layer : layers) {
    if (names.find(layer.engine) != std::string::npos) continue;
    names += (names.empty() ? "" : "+") + layer.engine;
  }
  return names;
}

bool any_simulated(const std::vector<LayerError>& layers) {
  return std::ranges::any_of(layers, [](const auto& layer) { return layer.engine == "simulated"; });
}

}  // namespace halfwave::training

// What the study stores. The field names are those of the JSON; see docs/guide/study.md.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ops/src/study/statistics.h"
#include "training/measures.h"

namespace halfwave::training {

constexpr int kFormatVersion = 1;

/// Of the method. From 2 on, every record is stamped with its configuration, and a short run's
/// statistics are settled before it is measured.
constexpr int kRevision = 2;

struct CurvePoint {
  int64_t epoch = 0;  ///< Epochs done.
  double train_loss = 0;
  double train_accuracy = 0;
  double test_nll = 0;
  double test_accuracy = 0;
};

/// By name. A value that could not be had, such as the NLL of a run that diverged, is NaN.
using Measures = std::map<std::string, double>;

/// By measure: the least change that matters.
using Margins = std::map<std::string, double>;

struct RunRecord {
  std::string setting;
  std::string arm;
  uint32_t seed = 0;
  std::vector<CurvePoint> curve;
  std::map<std::string, Measures> evaluations;  ///< "as_trained" and "fp32"
  std::vector<LayerError> layers;
  std::vector<NoiseLevels> noise_levels;  ///< Of the last epoch. Empty for an arm with no noise.
  int64_t test_images = 0;                ///< As many as were scored.
};

struct CostRecord {
  std::string arm;
  std::string engine;
  bool simulated = false;
  bool graphs = false;
  double step_seconds = 0;
  int64_t peak_bytes = 0;
  double step_joules = 0;  ///< NaN where there is no meter.
};

struct Checkpoint {
  std::vector<CurvePoint> curve;  ///< One point for each epoch done.
  std::vector<float> state;
};

struct Comparison {
  std::string setting;
  std::string evaluation;
  std::string measure;
  std::string arm;
  std::string baseline;
  double margin = 0;
  double arm_mean = 0;
  double baseline_mean = 0;
  int64_t dropped = 0;  ///< Seeds left out because a run diverged.
  statistics::PairedTest test;
  std::string verdict;
};

}  // namespace halfwave::training

// Records to and from JSON. NaN is written as null, and null is read as NaN.
#pragma once

#include <limits>
#include <nlohmann/json.hpp>

#include "training/study/protocol.h"
#include "training/study/records.h"

template <>
struct nlohmann::adl_serializer<double> {
  static void to_json(json& out, double value) { nlohmann::to_json(out, value); }
  static void from_json(const json& in, double& value) {
    value = std::numeric_limits<double>::quiet_NaN();
    if (!in.is_null()) nlohmann::from_json(in, value);
  }
};

namespace halfwave::statistics {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PairedTest, pairs, mean, low, high, p_difference, p_equivalence)

}  // namespace halfwave::statistics

namespace halfwave::training {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recipe, model, epochs, batch_size, learning_rate, weight_decay,
                                   label_smoothing, augment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setting, name, images, scrambled, recipe)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CurvePoint, epoch, train_loss, train_accuracy, test_nll,
                                   test_accuracy)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LayerError, engine, output, grad_input, grad_weight, histogram)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NoiseLevels, output, grad_input, grad_weight)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunRecord, setting, arm, seed, curve, evaluations, layers,
                                   noise_levels, test_images)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CostRecord, arm, engine, simulated, graphs, step_seconds,
                                   peak_bytes, step_joules)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Comparison, setting, evaluation, measure, arm, baseline, margin,
                                   arm_mean, baseline_mean, dropped, test, verdict)

}  // namespace halfwave::training

#include "training/scoring.h"

#include <halfwave/functional.h>
#include <torch/csrc/autograd/autograd.h>

#include "training/autocast.h"
#include "training/convolve.h"

namespace halfwave::training {
namespace {

constexpr int64_t kCalibrationBins = 15;

struct Pass {
  at::Tensor output;
  at::Tensor grad_input;
  at::Tensor grad_weight;
};

/// The results are in float64 on the CPU.
Pass run_pass(const LayerSample& sample, at::ScalarType type, const ConvFuncOptions& options,
              bool autocast) {
  const at::Tensor input = sample.input.to(type).detach().requires_grad_();
  const at::Tensor weight = sample.weight.to(type).detach().requires_grad_();
  const at::Tensor output = [&] {
    const Autocast guard(input.device(), autocast);
    return conv_of_rank(input, weight, options);
  }();
  const auto gradients = torch::autograd::grad({output}, {input, weight},
                                               {sample.grad_output.to(output.scalar_type())});
  const auto widen = [](const at::Tensor& tensor) { return tensor.detach().cpu().to(at::kDouble); };
  return {widen(output), widen(gradients[0]), widen(gradients[1])};
}

double relative_error(const at::Tensor& actual, const at::Tensor& exact) {
  const auto error = (actual - exact).norm().item<double>();
  return error == 0 ? 0 : error / exact.norm().item<double>();
}

std::vector<int64_t> error_histogram(const at::Tensor& actual, const at::Tensor& exact) {
  const at::Tensor log_error = ((actual - exact).abs() / exact.square().mean().sqrt()).log10();
  const at::Tensor bins = ((log_error - LayerError::kLowestLog10) / LayerError::kBinWidth)
                              .nan_to_num(LayerError::kBins)
                              .clamp(0, LayerError::kBins - 1);
  const at::Tensor counts = bins.to(at::kLong).flatten().bincount({}, LayerError::kBins);
  return {counts.data_ptr<int64_t>(), counts.data_ptr<int64_t>() + LayerError::kBins};
}

}  // namespace

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, double smoothing) {
  const int64_t classes = logits.size(1);
  const at::Tensor targets = (labels.unsqueeze(1) == at::arange(classes, labels.options()))
                                 .to(logits.scalar_type())
                                 .mul_(1 - smoothing)
                                 .add_(smoothing / static_cast<double>(classes));
  return (logits.log_softmax(1) * targets).sum() / -logits.size(0);
}

Scores score(const at::Tensor& logits, const at::Tensor& labels) {
  // On the CPU, whose sums into bins have a fixed order.
  const at::Tensor log_probabilities = logits.cpu().to(at::kDouble).log_softmax(1);
  const at::Tensor truth = labels.cpu();
  const auto [log_confidence, prediction] = log_probabilities.max(1);
  const at::Tensor right = ((prediction == truth) & log_confidence.isfinite()).to(at::kDouble);
  const at::Tensor confidence = log_confidence.exp();
  const at::Tensor bins =
      (confidence * kCalibrationBins).nan_to_num().to(at::kLong).clamp_max(kCalibrationBins - 1);
  const auto miscalibration = bins.bincount(right - confidence).abs().sum().item<double>();
  return {.accuracy = 100 * right.mean().item<double>(),
          .nll = -log_probabilities.gather(1, truth.unsqueeze(1)).mean().item<double>(),
          .calibration_error = 100 * miscalibration / static_cast<double>(truth.size(0))};
}

LayerError measure_error(const LayerSample& sample, bool autocast) {
  // A bias is added after the transform, and would only dilute the error.
  const ConvFuncOptions options = ConvFuncOptions(sample.options).bias(at::Tensor());
  const Pass actual = run_pass(sample, at::kFloat, options, autocast);
  const Pass exact = run_pass(
      sample, at::kDouble, ConvFuncOptions(options).precision("auto").algorithm("direct"), false);
  const at::ScalarType type = autocast ? at::kBFloat16 : at::kFloat;
  return {.engine = explain(sample.input.to(type), sample.weight.to(type), options).engine,
          .output = relative_error(actual.output, exact.output),
          .grad_input = relative_error(actual.grad_input, exact.grad_input),
          .grad_weight = relative_error(actual.grad_weight, exact.grad_weight),
          .histogram = error_histogram(actual.output, exact.output)};
}

}  // namespace halfwave::training

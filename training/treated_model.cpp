#include "training/treated_model.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/modules/batchnorm.h>

#include <optional>
#include <utility>

#include "models/network.h"
#include "training/autocast.h"
#include "training/convolve.h"
#include "training/device.h"
#include "training/noise.h"

namespace halfwave::training {

TreatedModel::TreatedModel(const std::string& model, const models::Task& task, Treatment treatment,
                           uint32_t seed, at::Device device)
    : treatment_(std::move(treatment)),
      network_(models::make_network(model, task, treatment_.convolution,
                                    derive_seed(seed, Chance::kWeights))
                   .ptr()),
      generator_(make_generator(device)) {
  network_->to(device);
  int64_t layers = 0;
  const auto take_over = [&](const auto& convolutions) {
    for (const auto& convolution : convolutions) {
      convolution->convolve = [this, layer = layers++](const auto&... operands) {
        return this->convolve(layer, operands...);
      };
    }
  };
  take_over(network_->convolutions());
  take_over(network_->convolutions<models::LongConvolutionImpl>());
  noise_levels_ = at::zeros({layers, 3}, device);
}

TreatedModel::~TreatedModel() = default;

at::Tensor TreatedModel::forward(const at::Tensor& images) {
  network_->train();
  return run(images, Mode::kTreated);
}

void TreatedModel::refit_statistics(const std::vector<at::Tensor>& batches) {
  const auto set_momentum = [&](std::optional<double> momentum) {
    for (const auto& module : network_->modules(/*include_self=*/false)) {
      if (auto* norm = module->as<torch::nn::BatchNorm1d>()) norm->options.momentum(momentum);
      if (auto* norm = module->as<torch::nn::BatchNorm2d>()) norm->options.momentum(momentum);
    }
  };
  for (size_t i = 0; i < batches.size(); ++i) {
    set_momentum(1 / static_cast<double>(i + 1));
    // With gradients on, as in a step, so that no kernel or plan is new while others capture.
    forward(batches[i]);
  }
  set_momentum(torch::nn::BatchNormOptions(1).momentum());
}

Scores TreatedModel::evaluate(const Examples& examples, Arithmetic arithmetic) {
  // A GPU wants few launches; a CPU wants a batch that stays in its cache.
  const int64_t batch_size = examples.images.is_cuda() ? network_->gpu_test_batch : 100;
  const Mode mode = arithmetic == Arithmetic::kFp32 ? Mode::kFp32 : Mode::kTreated;
  const c10::NoGradGuard no_grad;
  network_->eval();
  std::vector<at::Tensor> logits;
  for (int64_t start = 0; start < examples.count(); start += batch_size) {
    logits.push_back(run(examples.slice(start, batch_size).images, mode));
  }
  return score(at::cat(logits), examples.labels);
}

std::vector<LayerError> TreatedModel::convolution_errors(const Examples& batch) {
  std::vector<LayerError> errors;
  for (const LayerSample& sample : sample_layers(batch)) {
    errors.push_back(measure_error(sample, treatment_.autocast));
  }
  return errors;
}

void TreatedModel::match_noise(const Examples& batch) {
  if (treatment_.noise_format.empty()) return;
  std::vector<float> levels;
  for (LayerSample& sample : sample_layers(batch)) {
    sample.options.precision(treatment_.noise_format).algorithm("fft");
    const LayerError error = measure_error(sample, /*autocast=*/false);
    for (const double level : {error.output, error.grad_input, error.grad_weight}) {
      levels.push_back(static_cast<float>(level));
    }
  }
  noise_levels_.copy_(at::tensor(levels).view_as(noise_levels_));
}

std::vector<NoiseLevels> TreatedModel::noise_levels() const {
  if (treatment_.noise_format.empty()) return {};
  std::vector<NoiseLevels> levels;
  for (const at::Tensor& layer : noise_levels_.cpu().unbind()) {
    levels.push_back({layer[0].item<double>(), layer[1].item<double>(), layer[2].item<double>()});
  }
  return levels;
}

std::vector<at::Tensor> TreatedModel::parameters() const { return network_->parameters(); }

std::vector<at::Tensor> TreatedModel::running_statistics() const {
  std::vector<at::Tensor> buffers = network_->buffers();
  // The rest count batches, which nothing reads.
  std::erase_if(buffers, [](const at::Tensor& buffer) { return !buffer.is_floating_point(); });
  return buffers;
}

at::Tensor TreatedModel::run(const at::Tensor& images, Mode mode) {
  mode_ = mode;
  const Autocast autocast(images.device(), mode == Mode::kTreated && treatment_.autocast);
  at::Tensor features = network_->body->forward(to_input(images));
  if (mode == Mode::kTreated && treatment_.dropout > 0 && network_->is_training()) {
    features = drop_out(features, treatment_.dropout, generator_);
  }
  return network_->classifier(features).to(at::kFloat);
}

at::Tensor TreatedModel::convolve(int64_t layer, const at::Tensor& input, const at::Tensor& weight,
                                  const ConvFuncOptions& options) {
  if (mode_ == Mode::kTreated) {
    return treatment_.noise_format.empty()
               ? conv_of_rank(input, weight, options)
               : noisy_conv(input, weight, options, noise_levels_[layer], generator_);
  }
  at::Tensor output =
      conv_of_rank(input, weight, ConvFuncOptions(options).precision("fp32").algorithm("direct"));
  if (mode_ == Mode::kSampling) {
    samples_.push_back({input.detach(), weight.detach(), {}, options});
    sampled_outputs_.push_back(output);
  }
  return output;
}

at::Tensor TreatedModel::convolve(int64_t layer, const at::Tensor& input, const at::Tensor& kernel,
                                  const LongConvFuncOptions& options) {
  if (mode_ == Mode::kTreated && treatment_.noise_format.empty()) {
    return long_conv(input, kernel, options);
  }
  // Errors are measured, and noise is added, on the convolution between the gates.
  const ConvFuncOptions causal = ConvFuncOptions()
                                     .padding("causal")
                                     .groups(kernel.size(0))
                                     .precision(options.precision())
                                     .algorithm(options.algorithm());
  return convolve(layer, input * options.pregate(), kernel.flip(1).unsqueeze(1), causal) *
         options.postgate();
}

std::vector<LayerSample> TreatedModel::sample_layers(const Examples& batch) {
  const std::vector<at::Tensor> statistics = running_statistics();
  std::vector<at::Tensor> saved;
  saved.reserve(statistics.size());
  for (const at::Tensor& statistic : statistics) saved.push_back(statistic.clone());

  network_->train();
  const at::Tensor loss = cross_entropy(run(batch.images, Mode::kSampling), batch.labels, 0);
  const auto gradients = torch::autograd::grad({loss}, std::exchange(sampled_outputs_, {}));
  for (size_t i = 0; i < gradients.size(); ++i) samples_[i].grad_output = gradients[i];

  for (size_t i = 0; i < saved.size(); ++i) statistics[i].copy_(saved[i]);
  return std::exchange(samples_, {});
}

}  // namespace halfwave::training

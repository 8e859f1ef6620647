// The images of a study. They are drawn once, on the CPU, and are the same for every run.
#pragma once

#include <c10/core/Device.h>

#include <map>
#include <string>

#include "training/batches.h"
#include "training/study/protocol.h"

namespace halfwave::training {

struct StudyData {
  models::Task task;
  std::map<std::string, Examples> train;  ///< By setting, shuffled.
  Examples test;                          ///< Shuffled, so that any slice is a fair sample.
  Examples noisy_test;
  Examples blurred_test;
};

StudyData prepare_study_data(const DataSet& data, const Protocol& protocol, at::Device device);

/// Gives exactly this share of the labels, rounded, another class at random.
at::Tensor scramble_labels(const at::Tensor& labels, double share, int64_t classes);

/// Gaussian noise with a tenth of the range of bytes as its deviation, clipped to that range.
at::Tensor add_pixel_noise(const at::Tensor& images);

/// The binomial filter [1 2 1] / 4 along both axes, with the edges repeated.
at::Tensor blur(const at::Tensor& images);

}  // namespace halfwave::training

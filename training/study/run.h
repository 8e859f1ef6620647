#pragma once

#include <functional>

#include "training/device.h"
#include "training/study/store.h"
#include "training/study/study_data.h"

namespace halfwave::training {

/// Trains one run, from its checkpoint if it has one, and measures it. It saves a checkpoint after
/// each epoch that ends `checkpoint_seconds` or more after the last. `on_resume` is given the
/// number of epochs that a checkpoint saved it.
RunRecord make_run(const Run& run, const StudyData& study_data, const Store& store, Lane& lane,
                   double checkpoint_seconds, const std::function<void(int64_t)>& on_resume);

}  // namespace halfwave::training

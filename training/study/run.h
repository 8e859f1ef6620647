#pragma once

#include "training/device.h"
#include "training/study/material.h"
#include "training/study/store.h"

namespace halfwave::training {

/// Trains one run, from its checkpoint if it has one, and measures it. It saves a checkpoint after
/// each epoch that ends `checkpoint_seconds` or more after the last.
RunRecord make_run(const Run& run, const Material& material, const Store& store, Lane& lane,
                   double checkpoint_seconds);

}  // namespace halfwave::training

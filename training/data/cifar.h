// CIFAR-10's binary format: records of one label and three planes of 32x32 bytes, with no header.
#pragma once

#include <filesystem>
#include <vector>

#include "training/data/images.h"

namespace halfwave::training {

/// Reads and joins batch files, gzipped or not. Throws FileError.
LabelledImages read_cifar10(const std::vector<std::filesystem::path>& paths);

}  // namespace halfwave::training

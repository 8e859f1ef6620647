#pragma once

#include <cstdint>
#include <filesystem>

#include "models/spec.h"
#include "training/data/images.h"

namespace halfwave::training {

struct DataSet {
  LabelledImages train;
  LabelledImages test;
  models::Task task;
};

/// Reads an .npz file, or a folder of NumPy's files, four IDX files or CIFAR-10's six batches.
/// Throws FileError.
DataSet load_data_set(const std::filesystem::path& path);

/// A CRC-32 of all pixels and labels, which tells one data set from another.
uint32_t checksum(const DataSet& data);

}  // namespace halfwave::training

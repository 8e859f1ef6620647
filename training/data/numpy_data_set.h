// Images and labels among NumPy's arrays, which are told apart by their names.
#pragma once

#include <filesystem>
#include <set>

#include "training/data/data_set.h"

namespace halfwave::training {

/// Reads a data set, less its task, from .npy and .npz `files`. Throws FileError, which names
/// `place` for a fault that is in no one file.
DataSet load_numpy(const std::filesystem::path& place,
                   const std::set<std::filesystem::path>& files);

}  // namespace halfwave::training

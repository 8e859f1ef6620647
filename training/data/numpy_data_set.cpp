#include "training/data/numpy_data_set.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <regex>
#include <sstream>
#include <string>

#include "training/data/input_file.h"
#include "training/data/listing.h"
#include "training/data/npy.h"
#include "training/data/zip.h"
#include "training/file_error.h"

namespace halfwave::training {
namespace {

namespace fs = std::filesystem;

/// An .npy file, or one inside an .npz.
struct Source {
  fs::path file;
  std::optional<ZipEntry> entry;

  [[nodiscard]] std::string name() const {
    return file.filename().string() + (entry ? "/" + entry->name : "");
  }

  [[nodiscard]] NpyArray read() const {
    const auto read_from = [&](auto&& input) {
      return read_npy(file.parent_path() / name(),
                      [&](int64_t count) { return input.read(count); });
    };
    return entry ? read_from(ZipReader(file, *entry)) : read_from(InputFile(file));
  }
};

std::vector<Source> list_sources(const std::set<fs::path>& files) {
  constexpr size_t kLongestName = 255;
  std::vector<Source> sources;
  for (const fs::path& file : files) {
    if (file.extension() != ".npz") {
      sources.push_back({file, {}});
      continue;
    }
    for (const ZipEntry& entry : list_zip(file)) {
      if (entry.name.ends_with(".npy") && entry.name.size() <= kLongestName &&
          !is_hidden(entry.name)) {
        sources.push_back({file, entry});
      }
    }
  }
  return sources;
}

struct Meaning {
  std::string name;
  std::string words;  ///< A regular expression.
};
using Meanings = std::vector<Meaning>;

const Meanings kSplits{
    {"test", "test|t10k"}, {"unused", "val|valid|validation"}, {"train", "train"}};
const Meanings kContents{{"labels", "y|labels?|targets?"}, {"images", "x|images?|imgs?|data"}};

/// The first of `meanings` that has a word in the name, or "".
std::string meaning_of(const std::string& name, const Meanings& meanings) {
  // This parts the words of names such as trainX.
  const std::string words =
      std::regex_replace(name, std::regex("(train|test)(ing)?", std::regex::icase), "_$1_");
  for (const Meaning& meaning : meanings) {
    const std::regex word("(^|[^a-z0-9])(" + meaning.words + ")[^a-z0-9]", std::regex::icase);
    if (std::regex_search(words, word)) return meaning.name;
  }
  return "";
}

/// An archive's name gives the split where its arrays do not, and all for an array with no name.
bool holds(const Source& source, const std::string& split, const std::string& content) {
  const std::string file = source.file.filename().string();
  const std::string own =
      source.entry && source.entry->name != "arr_0.npy" ? source.entry->name : file;
  const std::string own_split = meaning_of(own, kSplits);
  return meaning_of(own, kContents) == content &&
         (own_split.empty() ? meaning_of(file, kSplits) : own_split) == split;
}

Source find_source(const fs::path& place, const std::vector<Source>& sources,
                   const std::string& split, const std::string& content) {
  std::vector<Source> found;
  std::string names;
  for (const Source& source : sources) {
    if (holds(source, split, content)) found.push_back(source);
    if (names.size() < 300) names += " " + source.name();
  }
  if (found.empty()) {
    throw FileError(place, "has no array with a name such as " + split + "_" + content + " or " +
                               (content == "images" ? "x_" : "y_") + split +
                               ". Its arrays are:" + (names.empty() ? " none" : names));
  }
  if (found.size() > 1) {
    throw FileError(place, "holds both " + found[0].name() + " and " + found[1].name() +
                               "; keep one data set in a folder");
  }
  return found[0];
}

bool is_byte(double value) { return value >= 0 && value <= 255 && value == std::floor(value); }

std::vector<uint8_t> to_labels(const NpyArray& array, const NpyArray& images) {
  require_labels(array.path, array.sizes, images.path, images.sizes[0]);
  std::vector<uint8_t> labels(array.count());
  for (int64_t index = 0; index < array.count(); ++index) {
    const double label = array.value(index);
    if (!is_byte(label)) {
      std::ostringstream fault;
      fault << "label " << index << " is " << label << ", not a whole number from 0 to 255";
      throw FileError(array.path, fault.str());
    }
    labels[index] = static_cast<uint8_t>(label);
  }
  return labels;
}

/// The values that become the bytes 0 and 255.
struct PixelRange {
  double black = 0;
  double white = 0;
};

PixelRange find_range(const NpyArray& train, const NpyArray& test) {
  constexpr double kLargest = std::numeric_limits<float>::max();
  PixelRange range{kLargest, -kLargest};
  bool all_bytes = true;
  for (const NpyArray* array : {&train, &test}) {
    for (int64_t offset = 0, count = array->count(); offset < count; ++offset) {
      const double value = array->value(offset);
      if (!(std::abs(value) <= kLargest)) {
        throw FileError(array->path, "holds a pixel that is NaN, infinite or too large for fp32");
      }
      range = {std::min(range.black, value), std::max(range.white, value)};
      all_bytes = all_bytes && is_byte(value);
    }
  }
  if (range.black == range.white) throw FileError(train.path, "every pixel has the same value");
  if (range.black >= 0 && range.white <= 1) return {0, 1};
  return all_bytes ? PixelRange{0, 255} : range;
}

/// A side is at least as long as the most channels, so the shorter end is the channels.
bool has_channels_first(const NpyArray& array) {
  return array.sizes.size() == 4 && array.sizes[1] < array.sizes[3];
}

void fill_pixels(LabelledImages& images, const NpyArray& array, PixelRange range) {
  Sizes strides = array.strides;
  strides.resize(4);
  if (!has_channels_first(array))
    std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  images.pixels.reserve(array.count());
  for (int64_t plane = 0; plane < array.sizes[0] * images.channels; ++plane) {
    const int64_t start =
        plane / images.channels * strides[0] + plane % images.channels * strides[1];
    for (int64_t row = 0; row < images.height; ++row) {
      for (int64_t column = 0; column < images.width; ++column) {
        const double value = array.value(start + row * strides[2] + column * strides[3]);
        const double share = (value - range.black) / (range.white - range.black);
        images.pixels.push_back(static_cast<uint8_t>(std::lround(255 * share)));
      }
    }
  }
}

}  // namespace

DataSet load_numpy(const fs::path& place, const std::set<fs::path>& files) {
  const std::vector<Source> sources = list_sources(files);
  const Source train_images = find_source(place, sources, "train", "images");
  const Source train_labels = find_source(place, sources, "train", "labels");
  const Source test_images = find_source(place, sources, "test", "images");
  const Source test_labels = find_source(place, sources, "test", "labels");

  const auto outline = [](const NpyArray& array, const Source& labels) {
    LabelledImages images = outline_images(array.path, array.sizes, has_channels_first(array));
    images.labels = to_labels(labels.read(), array);
    return images;
  };
  DataSet data;
  const NpyArray train = train_images.read();
  data.train = outline(train, train_labels);
  const NpyArray test = test_images.read();
  data.test = outline(test, test_labels);
  require_same_size(test.path, data.test, train.path, data.train);

  const PixelRange range = find_range(train, test);
  fill_pixels(data.train, train, range);
  fill_pixels(data.test, test, range);
  return data;
}

}  // namespace halfwave::training

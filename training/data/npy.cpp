#include "training/data/npy.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <regex>
#include <string>
#include <string_view>

#include "training/data/zip.h"
#include "training/file_error.h"

namespace halfwave::training {
namespace {

namespace fs = std::filesystem;
using std::to_string;

std::string read_header(const fs::path& path, const ReadBytes& read) {
  constexpr uint64_t kMaxHeaderBytes = 10'000;  // NumPy's own limit.
  const auto read_all = [&](int64_t count) {
    std::vector<uint8_t> bytes = read(count);
    if (std::ssize(bytes) < count) throw FileError(path, "cut off inside the .npy header");
    return bytes;
  };
  const std::vector<uint8_t> signature = read_all(6);
  if (std::string(signature.begin(), signature.end()) != "\x93NUMPY") {
    throw FileError(path, "not an .npy file: its first six bytes are wrong");
  }
  const int version = read_all(2)[0];
  if (version < 1 || version > 3) {
    throw FileError(path, "has .npy version " + to_string(version) + ", not 1, 2 or 3");
  }
  const uint64_t length = little_endian(read_all(version == 1 ? 2 : 4));
  if (length > kMaxHeaderBytes) throw FileError(path, "its .npy header is too long");
  const std::vector<uint8_t> header = read_all(static_cast<int64_t>(length));
  return {header.begin(), header.end()};
}

/// The text of a key's value. Each repeat is bounded, since std::regex recurses on them.
std::string find_value(const fs::path& path, const std::string& header, const std::string& key,
                       const std::string& pattern) {
  std::smatch match;
  if (!std::regex_search(header, match, std::regex("'" + key + "': ?(" + pattern + ")"))) {
    throw FileError(path, "its .npy header has no readable '" + key + "'");
  }
  return match[1];
}

Sizes parse_sizes(const std::string& shape) {
  const std::regex number("\\d+");
  Sizes sizes;
  for (std::sregex_iterator each(shape.begin(), shape.end(), number), end; each != end; ++each) {
    sizes.push_back(std::stoll(each->str()));
  }
  return sizes;
}

Sizes strides_of(const Sizes& sizes, bool fortran_order) {
  Sizes strides(sizes.size());
  int64_t stride = 1;
  for (size_t step = 0; step < sizes.size(); ++step) {
    const size_t axis = fortran_order ? step : sizes.size() - 1 - step;
    strides[axis] = stride;
    stride *= sizes[axis];
  }
  return strides;
}

double from_half(uint64_t bits) {
  const auto exponent = static_cast<int>(bits >> 10 & 31);
  const auto fraction = static_cast<double>(bits & 1023);
  if (exponent == 31) return std::nan("");  // Or an infinity, which no caller tells from it.
  const double size = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  return bits >> 15 == 0 ? size : -size;
}

}  // namespace

double NpyArray::value(int64_t offset) const {
  const uint64_t bits = little_endian(std::span(bytes).subspan(offset * value_bytes, value_bytes));
  if (kind == 'f') {
    if (value_bytes == 2) return from_half(bits);
    if (value_bytes == 4) return std::bit_cast<float>(static_cast<uint32_t>(bits));
    return std::bit_cast<double>(bits);
  }
  if (kind != 'i') return static_cast<double>(bits);
  const int64_t unused = 64 - 8 * value_bytes;
  return static_cast<double>(static_cast<int64_t>(bits << unused) >> unused);
}

NpyArray read_npy(const fs::path& path, const ReadBytes& read) {
  const std::string header = read_header(path, read);
  const std::string type = find_value(path, header, "descr", R"('[ -&(-~]{1,20}'|\[)");
  if (!std::regex_match(type, std::regex("'[<>|=](b1|[iu][1248]|f[248])'"))) {
    throw FileError(path, "holds values of type " + (type == "[" ? "record" : type) +
                              ", but only booleans, integers and floats of up to 64 bits can be "
                              "read. Convert it with astype.");
  }
  // Python 2 wrote an L after each size.
  const Sizes sizes =
      parse_sizes(find_value(path, header, "shape", R"(\((\d{1,18}L?, ?){0,63}(\d{1,18}L?)?\))"));
  const bool fortran_order = find_value(path, header, "fortran_order", "True|False") == "True";
  const int64_t value_bytes = type[3] - '0';
  const int64_t count = count_values(path, sizes, value_bytes);

  NpyArray array{path,    sizes,       strides_of(sizes, fortran_order),
                 type[2], value_bytes, read(count * value_bytes)};
  if (array.count() < count) {
    throw FileError(path, "cut off: its header promises " + to_string(count) + " values, but " +
                              to_string(array.count()) + " follow");
  }
  if (!read(1).empty()) {
    throw FileError(path, "holds more than the " + to_string(count) + " values of its header");
  }
  if (type[1] == '>') {
    for (auto value = array.bytes.begin(); value != array.bytes.end(); value += value_bytes) {
      std::reverse(value, value + value_bytes);
    }
  }
  return array;
}

}  // namespace halfwave::training

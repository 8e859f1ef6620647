#include "kernels/core/format.h"

#include <array>
#include <charconv>
#include <utility>

namespace halfwave {
namespace {

constexpr std::array<std::pair<std::string_view, Format>, 4> kNamedFormats{
    {{"fp64", kFp64}, {"fp32", kFp32}, {"fp16", kFp16}, {"bf16", kBf16}}};

// Consumes `letter` and the number after it.
bool take_field(std::string_view& text, char letter, int& value) {
  if (!text.starts_with(letter)) return false;
  const auto [end, error] = std::from_chars(text.data() + 1, text.data() + text.size(), value);
  text.remove_prefix(end - text.data());
  return error == std::errc{};
}

}  // namespace

std::string Format::name() const {
  for (const auto& [name, format] : kNamedFormats) {
    if (format == *this) return std::string(name);
  }
  return 'e' + std::to_string(exponent_bits) + 'm' + std::to_string(mantissa_bits);
}

std::optional<Format> parse_format(std::string_view name) {
  for (const auto& [known, format] : kNamedFormats) {
    if (known == name) return format;
  }
  Format format;
  const bool well_formed = take_field(name, 'e', format.exponent_bits) &&
                           take_field(name, 'm', format.mantissa_bits) && name.empty();
  if (well_formed && Format{2, 1}.fits_in(format) && format.fits_in(kFp64)) return format;
  return std::nullopt;
}

}  // namespace halfwave

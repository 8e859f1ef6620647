#include "ops/src/conv/settings_text.h"

#include <algorithm>
#include <charconv>

namespace halfwave {
namespace {

// Removes the next piece from `text`, with the separator that ends it.
std::string_view take(std::string_view& text, char separator) {
  const std::string_view piece(text.begin(), std::ranges::find(text, separator));
  text.remove_prefix(std::min(piece.size() + 1, text.size()));
  return piece;
}

int64_t parse_integer(std::string_view digits) {
  int64_t value = 0;
  const char* const last = std::to_address(digits.end());
  const auto [end, error] = std::from_chars(std::to_address(digits.begin()), last, value);
  TORCH_CHECK(error == std::errc() && end == last, "expected a 64-bit integer, but got '", digits,
              "'");
  return value;
}

}  // namespace

std::string to_text(const Settings& settings) {
  constexpr size_t kUsualLength = 63;
  std::string text;
  text.reserve(kUsualLength);
  for (const at::IntArrayRef list :
       {settings.stride, settings.padding, settings.dilation, at::IntArrayRef(settings.groups)}) {
    for (size_t i = 0; i < list.size(); ++i) {
      if (i > 0) text += ',';
      text += std::to_string(list[i]);
    }
    text += ' ';
  }
  (text += settings.padding_mode) += ' ';
  (text += settings.precision) += ' ';
  text += settings.algorithm;
  return text;
}

c10::SmallVector<int64_t, 6> take_list(std::string_view& text) {
  c10::SmallVector<int64_t, 6> list;
  std::string_view entries = take(text, ' ');
  while (!entries.empty()) list.push_back(parse_integer(take(entries, ',')));
  return list;
}

ParsedSettings::ParsedSettings(std::string_view text) {
  for (auto* list : {&stride_, &padding_, &dilation_}) *list = take_list(text);
  groups_ = parse_integer(take(text, ' '));
  for (auto* name : {&padding_mode_, &precision_, &algorithm_}) *name = take(text, ' ');
  if (!text.empty()) padding_rule_ = text;
}

}  // namespace halfwave

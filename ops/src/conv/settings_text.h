// Settings as one line of text. Each list or string that crosses from Python, or that autograd
// saves, costs allocations and type checks, which add up to more than a kernel's launch.
//
//   stride padding dilation groups padding_mode precision algorithm [padding_rule]
//   1,1 3,3 1,1 96 zeros auto fft
#pragma once

#include <c10/util/SmallVector.h>

#include <string>

#include "ops/src/conv/settings.h"

namespace halfwave {

// Settings that a convolution accepts can be read back.
std::string to_text(const Settings& settings);

// Removes a list from the start of `text`, with the space that ends it.
c10::SmallVector<int64_t, 6> take_list(std::string_view& text);

// Views of `text`, which must outlive it. Only the syntax is checked.
class ParsedSettings {
 public:
  explicit ParsedSettings(std::string_view text);

  [[nodiscard]] Settings view() const {
    return {stride_, padding_, dilation_, groups_, padding_mode_, precision_, algorithm_};
  }
  [[nodiscard]] std::optional<std::string_view> padding_rule() const { return padding_rule_; }

 private:
  c10::SmallVector<int64_t, 6> stride_;
  c10::SmallVector<int64_t, 6> padding_;
  c10::SmallVector<int64_t, 6> dilation_;
  int64_t groups_;
  std::string_view padding_mode_;
  std::string_view precision_;
  std::string_view algorithm_;
  std::optional<std::string_view> padding_rule_;
};

}  // namespace halfwave

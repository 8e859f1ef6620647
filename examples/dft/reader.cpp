#include "examples/dft/reader.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <fstream>
#include <stdexcept>
#include <system_error>

namespace halfwave::dft {
namespace {

constexpr int kEnd = std::char_traits<char>::eof();
// More than any double takes, written out in full.
constexpr size_t kLongestNumber = 1100;

struct Place {
  int64_t line = 1;
  int64_t column = 1;
};

// Safe to show on a terminal.
std::string quoted(std::string_view word) {
  constexpr size_t kShown = 32;
  std::string shown(word.substr(0, kShown));
  std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return "'" + shown + (word.size() > kShown ? "...'" : "'");
}

// The likely reason why a word is not a number.
std::string hint(std::string_view word) {
  if (std::ranges::any_of(word, [](unsigned char c) { return c > 0x7f; }))
    return ": it has a character that is not ASCII, such as a typeset minus or space";
  if (word.find_first_of(",;") != std::string_view::npos)
    return ": blanks separate values, and the decimal mark is a point";
  return word.ends_with('i') || word.ends_with('j') ? ": write complex values as (re,im)" : "";
}

// Where the second part of "re+imj" starts, or zero for any other word.
size_t imaginary_sign(std::string_view word) {
  if (!word.ends_with('j')) return 0;
  for (size_t i = 1; i < word.size(); ++i) {
    const bool in_exponent = word[i - 1] == 'e' || word[i - 1] == 'E';
    if ((word[i] == '+' || word[i] == '-') && !in_exponent) return i;
  }
  return 0;
}

class Reader {
 public:
  Reader(std::streambuf& text, const std::string& name) : text_(text), name_(name) {}

  Matrix read() {
    skip_byte_order_mark();
    skip_to_header();
    const Place header = place_;
    Matrix matrix{size("width"), size("height"), {}};
    if (!at_line_end()) fail(place_, "the header must be 'width height' and nothing more");
    if (matrix.width * matrix.height > kMostValues) {
      fail(header, std::to_string(matrix.width) + " x " + std::to_string(matrix.height) +
                       " is too large: the limit is " + std::to_string(kMostValues) + " values");
    }
    const auto of = [](int64_t count, int64_t wanted) {
      return std::to_string(count) + " of its " + std::to_string(wanted);
    };
    for (int64_t row = 0; row < matrix.height; ++row) {
      skip_empty_lines();
      if (peek() == kEnd) fail(place_, "the file ends after " + of(row, matrix.height) + " rows");
      for (int64_t i = 0; i < matrix.width; ++i) {
        // numpy.savetxt gives each value of a vector a line.
        if (matrix.height == 1) skip_empty_lines();
        if (at_line_end()) fail(place_, "the row ends after " + of(i, matrix.width) + " values");
        matrix.values.push_back(value());
      }
      if (!at_line_end())
        fail(place_, "the row is longer than the width, " + std::to_string(matrix.width));
    }
    skip_empty_lines();
    if (peek() != kEnd)
      fail(place_, "there are more rows than the height, " + std::to_string(matrix.height));
    return matrix;
  }

 private:
  [[noreturn]] void fail(Place place, const std::string& cause) const {
    throw std::runtime_error(name_ + ':' + std::to_string(place.line) + ':' +
                             std::to_string(place.column) + ": " + cause);
  }

  int peek() { return text_.sgetc(); }

  void advance() {
    ++place_.column;
    const int c = text_.sbumpc();
    if (c == '\r' && peek() == '\n') text_.sbumpc();
    if (ends_line(c)) place_ = {place_.line + 1, 1};
  }

  bool take(int wanted) {
    if (peek() != wanted) return false;
    advance();
    return true;
  }

  void skip_byte_order_mark() {
    if (peek() == 0xff || peek() == 0xfe) fail({}, "the file looks like UTF-16: save it as UTF-8");
    if (take(0xef) && !(take(0xbb) && take(0xbf))) fail({}, "the file must start with its width");
    place_ = {};
  }

  static bool is_blank(int c) { return c == ' ' || c == '\t'; }
  static bool ends_line(int c) { return c == '\n' || c == '\r' || c == kEnd; }

  void skip_blanks() {
    while (is_blank(peek())) advance();
  }

  void skip_comment() {
    while (!ends_line(peek())) advance();
  }

  bool at_line_end() {
    skip_blanks();
    if (peek() == '#') skip_comment();
    return ends_line(peek());
  }

  void skip_empty_lines() {
    while (at_line_end() && peek() != kEnd) advance();
  }

  // numpy.savetxt makes a comment of its header, so a comment that starts with a digit is one.
  void skip_to_header() {
    for (skip_blanks(); peek() != kEnd; skip_blanks()) {
      if (take('#')) {
        skip_blanks();
        if (peek() >= '0' && peek() <= '9') return;
        skip_comment();
      } else if (ends_line(peek())) {
        advance();
      } else {
        return;
      }
    }
  }

  // Up to a blank or, within a pair, a comma or a bracket.
  std::string_view word(bool in_pair) {
    const Place start = place_;
    size_t length = 0;
    for (int c = peek(); !is_blank(c) && !ends_line(c) && !(in_pair && (c == ',' || c == ')'));
         c = text_.snextc()) {
      if (length == word_.size()) fail(start, "the number is too long");
      word_[length++] = static_cast<char>(c);
    }
    place_.column += static_cast<int64_t>(length);
    return {word_.data(), length};
  }

  // All of the word must be the number.
  template <class Number>
  static std::errc parse(std::string_view word, Number& number) {
    if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    return end == word.data() + word.size() ? error : std::errc::invalid_argument;
  }

  int64_t size(const std::string& which) {
    if (at_line_end()) fail(place_, "the header must be 'width height', but has no " + which);
    const Place start = place_;
    const std::string_view text = word(false);
    int64_t size = 0;
    if (parse(text, size) != std::errc{} || size < 1 || size > kMostValues) {
      fail(start, "the " + which + " must be a whole number from 1 to " +
                      std::to_string(kMostValues) + ", but is " + quoted(text) + hint(text));
    }
    return size;
  }

  [[nodiscard]] double number(std::string_view text, Place start) const {
    if (text.empty()) fail(start, "a number is missing");
    double number = 0;
    const std::errc error = parse(text, number);
    if (error == std::errc::result_out_of_range)
      fail(start, quoted(text) + " is outside the range of fp64");
    if (error != std::errc{}) fail(start, quoted(text) + " is not a number" + hint(text));
    if (!std::isfinite(number)) fail(start, quoted(text) + " is not finite");
    return number;
  }

  double next_number(bool in_pair) {
    skip_blanks();
    const Place start = place_;
    return number(word(in_pair), start);
  }

  void expect(char mark) {
    skip_blanks();
    if (!take(mark)) fail(place_, std::string("expected '") + mark + "', as in (re,im)");
  }

  // "re,im", or NumPy's "re+imj".
  Complex parts() {
    skip_blanks();
    const Place start = place_;
    const std::string_view text = word(true);
    if (const size_t sign = imaginary_sign(text); sign > 0) {
      return {number(text.substr(0, sign), start),
              number(text.substr(sign, text.size() - sign - 1), start)};
    }
    const double real = number(text, start);
    expect(',');
    return {real, next_number(true)};
  }

  Complex value() {
    if (!take('(')) return next_number(false);
    const Complex pair = parts();
    expect(')');
    if (!is_blank(peek()) && !ends_line(peek())) fail(place_, "expected a blank after ')'");
    return pair;
  }

  std::streambuf& text_;
  const std::string& name_;
  Place place_;
  std::array<char, kLongestNumber> word_{};
};

}  // namespace

Matrix read_matrix(std::streambuf& text, const std::string& name) {
  return Reader(text, name).read();
}

Matrix read_matrix(const std::filesystem::path& path) {
  const std::string action = "cannot read " + path.string();
  std::filebuf file;
  if (file.open(path, std::ios::in | std::ios::binary) == nullptr)
    throw std::system_error(errno, std::generic_category(), action);
  try {
    return read_matrix(file, path.string());
  } catch (const std::ios::failure& failure) {
    throw std::system_error(failure.code(), action);
  }
}

}  // namespace halfwave::dft

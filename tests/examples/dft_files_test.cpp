// halfwave-dft's reader and writer. tests/python/test_dft.py runs the program.
#include <algorithm>
#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <limits>
#include <random>
#include <sstream>

#include "examples/dft/reader.h"
#include "examples/dft/writer.h"
#include "tests/kernels/temporary_folder.h"

namespace halfwave::dft {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

Matrix parsed(const std::string& text) {
  std::stringbuf buffer(text);
  return read_matrix(buffer, "in");
}

TEST_CASE("Line ends, blanks and empty lines read the same") {
  const std::string text = GENERATE(
      "3 2\n1 (2,-3) 4.5\n(0,1e3) -6 7\n", "3 2\n1 (2,-3) 4.5\n(0,1e3) -6 7",
      "3 2\r\n1 (2,-3) 4.5\r\n(0,1e3) -6 7\r\n", "3\t2 \n\t1\t(2,-3)\t4.5\t\n(0,1e3)  -6 7  \n",
      "\n \r\n3 2\n\n1 (2,-3) 4.5\n\t\n\n(0,1e3) -6 7\n\n\r\n ",
      "3 2\r1 (2,-3) 4.5\r(0,1e3) -6 7\r",
      "\357\273\2773 2\n+1. ( 2 , -3 ) .45E+1\n(0,1000) (-6,0) 7\n");
  CAPTURE(text);
  CHECK((parsed(text) == Matrix{3, 2, {1, {2, -3}, 4.5, {0, 1e3}, -6, 7}}));
}

TEST_CASE("Comments, and NumPy's header and complex values, read the same") {
  const std::string text = GENERATE(
      "# 2 2\n1 (2,-3)\n(-0.5,1e3) 7\n",
      "# A title\n#\n2 2 # sizes\n# 1 1\n1 (2,-3) # row\n(-0.5,1e3) 7\n# The end",
      "# A title\r\n#2 2\r\n# More\r\n (1+0j)  (2.0e+00-3.0e+00j)\r\n (-5E-01+1e+03j)  (7-0j)\r\n");
  CAPTURE(text);
  CHECK((parsed(text) == Matrix{2, 2, {1, {2, -3}, {-0.5, 1e3}, 7}}));
}

TEST_CASE("A fault is reported with its line and column") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"", "in:1:1: the header must be 'width height', but has no width"},
      {"2\n2\n", "in:1:2: the header must be 'width height', but has no height"},
      {"2 1 3\n", "in:1:5: the header must be"},
      {"0 1\n", "in:1:1: the width must be a whole number"},
      {"2 -1\n", "in:1:3: the height must be a whole number"},
      {"2.5 1\n", "in:1:1: the width must be a whole number"},
      {"99999999999999999999 1\n", "in:1:1: the width must be a whole number"},
      {"4294967296 4294967296\n", "in:1:1: the width must be a whole number"},
      {"\n100000 100000\n", "in:2:1: 100000 x 100000 is too large"},
      {"16384 16384\n1\n", "in:2:2: the row ends after 1 of its 16384 values"},
      {"3 2\r\n1 2 3\r\n\r\n4 5\r\n", "in:4:4: the row ends after 2 of its 3 values"},
      {"2 1\n1 2 3\n", "in:2:5: the row is longer than the width, 2"},
      {"1 2\n1\n", "in:3:1: the file ends after 1 of its 2 rows"},
      {"1 1\n1\n2\n", "in:3:1: there are more rows than the height, 1"},
      {"2 1\n1 2x\n", "in:2:3: '2x' is not a number"},
      {"2 1\n1,5 2\n", "in:2:1: '1,5' is not a number: blanks separate values"},
      {"1 1\n1+2j\n", "in:2:1: '1+2j' is not a number: write complex values as (re,im)"},
      {"1 1\n4\302\240\n", "in:2:1: '4?\?' is not a number: it has a character that is not ASCII"},
      {"\377\3761", "in:1:1: the file looks like UTF-16"},
      {"2 2\r1 2\r3\r", "in:3:2: the row ends after 1 of its 2 values"},
      {"1 1\n+-1\n", "in:2:1: '+-1' is not a number"},
      {"1 1\n\033[2J\n", "in:2:1: '?[2J' is not a number"},
      {"1 1\n(1,nan)\n", "in:2:4: 'nan' is not finite"},
      {"1 1\n1e999\n", "in:2:1: '1e999' is outside the range of fp64"},
      {"1 1\n(1+nanj)\n", "in:2:2: '+nan' is not finite"},
      {"1 1\n(1+2j,3)\n", "in:2:6: expected ')'"},
      {"# 2 2\n1\n2\n3\n4\n", "in:2:2: the row ends after 1 of its 2 values"},
      {"# only words", "in:1:13: the header must be 'width height', but has no width"},
      {"1 1\n(1 2)\n", "in:2:4: expected ','"},
      {"1 1\n(1,2\n)", "in:2:5: expected ')'"},
      {"1 1\n(,2)\n", "in:2:2: a number is missing"},
      {"2 1\n(1,2)3\n", "in:2:6: expected a blank"},
      {"1 1\n" + std::string(5000, '1'), "in:2:1: the number is too long"},
  }));
  CHECK_THROWS_WITH(parsed(text), StartsWith(message));
}

TEST_CASE("Damaged files are read or refused, and nothing else") {
  const std::string whole = "3 3\r\n1 (2,-3e-2) 4.5\n\n(0, 1e3)\t-6 +7\n.5 8. (9,10) \n";
  const std::string likely = "0123456789 \t\r\n(),.+-eE";
  std::mt19937 random(7);
  int accepted = 0;
  int refused = 0;
  for (int trial = 0; trial < 30000; ++trial) {
    std::string text = whole;
    for (int edits = 1 + trial % 4; edits > 0; --edits) {
      const char any =
          random() % 4 == 0 ? static_cast<char>(random()) : likely[random() % likely.size()];
      const size_t at = random() % (text.size() + 1);
      const size_t removed = random() % 50 == 0 ? text.size() : random() % 3;
      const size_t added = random() % 50 == 0 ? random() % 2000 : random() % 2;
      text.replace(at, removed, added, any);
    }
    try {
      const Matrix matrix = parsed(text);
      if (std::ssize(matrix.values) != matrix.width * matrix.height) FAIL(text);
      ++accepted;
    } catch (const std::runtime_error& error) {
      std::istringstream place(error.what() + 3);
      int64_t line = 0;
      int64_t column = 0;
      char colon = 0;
      place >> line >> colon >> column;
      if (line < 1 || line > std::ranges::count(text, '\n') + std::ranges::count(text, '\r') + 1 ||
          column < 1 || column > std::ssize(text) + 1)
        FAIL(text << error.what());
      ++refused;
    }
  }
  CHECK(accepted > 1000);
  CHECK(refused > 1000);
}

TEST_CASE("What is written reads back exactly") {
  using Limits = std::numeric_limits<double>;
  Matrix matrix{50, 20, {{Limits::lowest(), Limits::denorm_min()}, {-Limits::min(), 0.1}}};
  std::mt19937_64 random(1);
  while (matrix.values.size() < 1000) {
    const Complex value{std::bit_cast<double>(random()), std::bit_cast<double>(random())};
    if (std::isfinite(value.real()) && std::isfinite(value.imag())) matrix.values.push_back(value);
  }
  const TemporaryFolder folder;
  write_matrix(folder.path() / "out", matrix);
  CHECK((read_matrix(folder.path() / "out") == matrix));
}

TEST_CASE("A failure names the file, and leaves what was there") {
  const TemporaryFolder folder;
  const std::filesystem::path out = folder.path() / "out";
  const Matrix old{1, 1, {5}};
  write_matrix(out, old);
  CHECK_THROWS_WITH(write_matrix(out, {1, 1, {INFINITY}}), ContainsSubstring("overflows"));
  CHECK((read_matrix(out) == old));
  CHECK_THROWS_WITH(check_writable(folder.path()), ContainsSubstring("Is a directory"));
  CHECK_THROWS_WITH(check_writable(out / "below"), ContainsSubstring("below: Not a directory"));
  CHECK_THROWS_WITH(check_writable(folder.path() / "no/out"), ContainsSubstring("No such file"));
  CHECK_THROWS_WITH(read_matrix(folder.path()), ContainsSubstring("Is a directory"));
  CHECK_THROWS_WITH(read_matrix(folder.path() / "none"), ContainsSubstring("none: No such file"));
}

TEST_CASE("A private file stays private") {
  const TemporaryFolder folder;
  const std::filesystem::path out = folder.path() / "out";
  const auto owners = std::filesystem::perms::owner_read | std::filesystem::perms::owner_write;
  write_matrix(out, {1, 1, {1}});
  std::filesystem::permissions(out, owners);
  write_matrix(out, {1, 1, {2}});
  CHECK(std::filesystem::status(out).permissions() == owners);
}

TEST_CASE("Writing through a link keeps the link") {
  const TemporaryFolder folder;
  write_matrix(folder.path() / "file", {1, 1, {1}});
  std::filesystem::create_symlink("file", folder.path() / "link");
  write_matrix(folder.path() / "link", {1, 1, {2}});
  CHECK((read_matrix(folder.path() / "file") == Matrix{1, 1, {2}}));
}

}  // namespace
}  // namespace halfwave::dft

// The text that NVRTC is given.
#include <catch2/catch_test_macros.hpp>
#include <locale>

#include "kernels/choose/choice.h"
#include "tests/kernels/line/problems.h"
#include "tests/kernels/sample_kernels.h"

namespace halfwave {
namespace {

struct GroupedDigits : std::numpunct<char> {
  [[nodiscard]] char do_decimal_point() const override { return ','; }
  [[nodiscard]] char do_thousands_sep() const override { return '.'; }
  [[nodiscard]] std::string do_grouping() const override { return "\1"; }
};

TEST_CASE("A global locale that groups digits changes no source and no description") {
  const auto texts = [] {
    std::map<std::string, std::string> all;
    for (const auto& [name, call] : sample_kernels(kH200)) all[name] = call.source();
    const Problem problem = causal_lines(4, 64, 65536, 65536);
    const Candidates candidates = find_candidates(problem, {}, kH200);
    all["choice"] = describe(candidates, choose_by_estimate(candidates, Role::kOutput));
    all["plan"] = describe(candidates.plans[0], Role::kOutput);
    return all;
  };
  const auto plain = texts();
  const std::locale before = std::locale::global({std::locale::classic(), new GroupedDigits});
  const auto grouped = texts();
  std::locale::global(before);
  CHECK((grouped == plain));
}

TEST_CASE("A profile can tell the kernels apart: a name stands for one function") {
  std::map<std::string_view, std::string_view> headers;
  for (const auto& [purpose, call] : sample_kernels(kH200)) {
    INFO(purpose);
    CHECK(call.name.starts_with("halfwave_"));
    CHECK(headers.emplace(call.name, call.header).first->second == call.header);
  }
  CHECK(headers.size() >= 16);
}

TEST_CASE("A transposed line's blocks form clusters from sm_90 on") {
  const Problem problem = causal_lines(4, 64, 2048, 2048);
  for (const int architecture : {80, 90}) {
    const std::string source =
        kernels_of(problem, plan_signals(problem, "fft"), {}, card_of(architecture), true)
            .at(0)
            .source();
    CHECK((source.find("__cluster_dims__") != std::string::npos) == (architecture == 90));
  }
}

}  // namespace
}  // namespace halfwave

// Built once for each release of NVRTC that is tested. None needs a GPU.
#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "kernels/jit/compiler.h"
#include "tests/kernels/sample_kernels.h"

namespace halfwave::cuda {
namespace {

using Catch::Matchers::ContainsSubstring;

// Those that the kernels ask for by name. The compiler's own are of constant tables.
bool has_read_only_loads(const std::string& ptx, bool has_tables) {
  return ptx.find(has_tables ? "@p ld.global.nc" : "ld.global.nc") != std::string::npos;
}

TEMPLATE_TEST_CASE_SIG("Every family of kernels compiles", "", ((int Architecture), Architecture),
                       80, 90, 100, 120) {
  int early_kernels = 0;
  for (const auto& [name, call] : sample_kernels(card_of(Architecture))) {
    INFO(name);
    const Compiled compiled = compile(call.source(), Architecture);
    CHECK(compiled.cubin.starts_with("\177ELF"));
    const bool waits = compiled.ptx.find("griddepcontrol.wait") != std::string::npos;
    CHECK(waits == (Architecture >= 90 && call.starts_early));
    // The assembler could lift one above the wait.
    if (waits) CHECK(!has_read_only_loads(compiled.ptx, bool{call.tables}));
    early_kernels += waits;
  }
  CHECK((early_kernels >= 12) == (Architecture >= 90));
}

TEST_CASE("A card that NVRTC does not know gets the first architecture of its generation") {
  CHECK(target_architecture(89) == 89);
  CHECK(target_architecture(109) == 100);
  CHECK(target_architecture(129) == 120);
  CHECK(target_architecture(103) % 3 == 1);  // 100 or 103, and never an embedded chip's 101.
  CHECK_THROWS_WITH(target_architecture(990),
                    ContainsSubstring("no architecture that runs on sm_990"));
}

}  // namespace
}  // namespace halfwave::cuda

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
halfwave_add_tests(ops_tests SOURCES ${sources} LIBRARIES halfwave)
target_compile_options(ops_tests PRIVATE -O0)
target_precompile_headers(ops_tests PRIVATE <ATen/ATen.h> <catch2/catch_template_test_macros.hpp>)

halfwave_add_tests(ops_tests
  SOURCES api_test.cpp error_model_test.cpp geometry_test.cpp hard_inputs_test.cpp support.cpp
  LIBRARIES halfwave)
target_compile_options(ops_tests PRIVATE -O0)
target_precompile_headers(ops_tests PRIVATE <ATen/ATen.h> <catch2/catch_template_test_macros.hpp>)

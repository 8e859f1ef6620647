halfwave_add_tests(training_core_tests
  SOURCES data_test.cpp fuzz_test.cpp program_test.cpp statistics_test.cpp store_test.cpp
          study_program_test.cpp verdicts_test.cpp
  LIBRARIES halfwave_training_core)
add_dependencies(training_core_tests halfwave_program)
target_compile_definitions(training_core_tests PRIVATE
  HALFWAVE_PROGRAM="$<TARGET_FILE:halfwave_program>")
halfwave_compile_as_one_file(training_core_tests)

halfwave_add_tests(training_tests
  SOURCES batches_test.cpp models_test.cpp run_test.cpp scoring_test.cpp trainer_test.cpp
  LIBRARIES halfwave_training)
halfwave_compile_as_one_file(training_tests)

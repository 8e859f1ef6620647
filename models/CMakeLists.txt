# Parsing torch's headers is most of a file's compile time, so such a target is compiled as one
# file, which is quicker than a precompiled header. The same switch turns both off, for clang-tidy.
function(halfwave_compile_as_one_file target)
  if(NOT CMAKE_DISABLE_PRECOMPILE_HEADERS)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()

add_library(halfwave_models STATIC catalogue.cpp depthwise.cpp lenet.cpp sequence.cpp)
target_link_libraries(halfwave_models PUBLIC halfwave)
target_include_directories(halfwave_models PUBLIC ${PROJECT_SOURCE_DIR})
# This code only queues tensor operations, so more optimisation would buy only compile time.
target_compile_options(halfwave_models PRIVATE -O1)
halfwave_compile_as_one_file(halfwave_models)

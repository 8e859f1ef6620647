find_package(Catch2 3 REQUIRED)
include(Catch)

# Catch2 exits with 4 when every case that ran was skipped, as GPU cases are with no GPU.
function(halfwave_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;DISCOVERY")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} Catch2::Catch2WithMain)
  target_compile_options(${name} PRIVATE -O1)
  # A Catch2 from conda brings its own, newer libstdc++, which is found beside it at run time.
  target_link_options(${name} PRIVATE -Wl,--allow-shlib-undefined)
  # A kernel that fails must not hide behind another engine.
  catch_discover_tests(${name} ${arg_DISCOVERY}
    PROPERTIES SKIP_RETURN_CODE 4 TIMEOUT 1200 FAIL_REGULAR_EXPRESSION "Falling back")
endfunction()

add_subdirectory(kernels)
add_subdirectory(ops)
if(HALFWAVE_PROGRAMS)
  add_subdirectory(training)
  add_subdirectory(examples)
endif()

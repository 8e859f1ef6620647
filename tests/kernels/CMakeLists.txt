file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "compiler_test\\.cpp$|/sample_kernels\\.cpp$|/every_kernel_test\\.cpp$")
add_library(sample_kernels STATIC sample_kernels.cpp)
target_link_libraries(sample_kernels PUBLIC halfwave_kernels PRIVATE Catch2::Catch2)
halfwave_add_tests(kernels_tests SOURCES ${sources} LIBRARIES sample_kernels ${CMAKE_DL_LIBS})

# The emulator compiles kernels as the tests run. A misaligned vector would fault on the GPU, so it
# traps here.
set(emulate ${CMAKE_CXX_COMPILER} -std=c++20 -Wno-psabi -fPIC -fvisibility=hidden -w -fsanitize=alignment
  -fsanitize-undefined-trap-on-error -Wno-psabi -I${PROJECT_SOURCE_DIR})
set(prologue ${CMAKE_CURRENT_BINARY_DIR}/prologue.h)
file(CONFIGURE OUTPUT ${prologue} CONTENT "#include \"tests/kernels/emulator/prologue.h\"\n")
add_custom_command(OUTPUT ${prologue}.gch
  COMMAND ${emulate} -x c++-header ${prologue} -MD -MF ${prologue}.d -MT ${prologue}.gch
    -o ${prologue}.gch
  DEPFILE ${prologue}.d VERBATIM)
target_sources(kernels_tests PRIVATE ${prologue}.gch)
list(JOIN emulate "' '" emulate)
set_source_files_properties(emulator/launch.cpp PROPERTIES COMPILE_DEFINITIONS
  "HALFWAVE_EMULATOR_COMMAND=\"'${emulate}' -include '${prologue}'\"")

if(HALFWAVE_WITH_CUDA)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *compiler_test.cpp)
  halfwave_add_tests(compiler_tests SOURCES ${sources} LIBRARIES halfwave_cuda)

  set(HALFWAVE_TESTED_NVRTC ${CUDA_nvrtc_LIBRARY} CACHE STRING
    "The NVRTC libraries under which the tests compile every family of kernels")
  set(index 0)
  foreach(library IN LISTS HALFWAVE_TESTED_NVRTC)
    math(EXPR index "${index} + 1")
    halfwave_add_tests(nvrtc_${index}_tests SOURCES jit/every_kernel_test.cpp
      LIBRARIES sample_kernels halfwave_compiler ${library} DISCOVERY TEST_SUFFIX ", by ${library}")
    # Releases share a name, so LD_LIBRARY_PATH must not choose among them.
    target_link_options(nvrtc_${index}_tests PRIVATE -Wl,--disable-new-dtags)
  endforeach()
endif()

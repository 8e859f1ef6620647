file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "compiler_test\\.cpp$")
halfwave_add_tests(kernels_tests SOURCES ${sources} LIBRARIES halfwave_kernels ${CMAKE_DL_LIBS})
set_source_files_properties(emulator/launch.cpp PROPERTIES COMPILE_DEFINITIONS
  "HALFWAVE_CXX=\"${CMAKE_CXX_COMPILER}\";HALFWAVE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

if(HALFWAVE_WITH_CUDA)
  file(GLOB sources CONFIGURE_DEPENDS *compiler_test.cpp)
  halfwave_add_tests(compiler_tests SOURCES ${sources} LIBRARIES halfwave_cuda)
endif()

halfwave_add_tests(kernels_tests
  SOURCES emulator/launch.cpp lru_cache_test.cpp plan_test.cpp plane_kernel_test.cpp
  LIBRARIES halfwave_kernels ${CMAKE_DL_LIBS})
set_source_files_properties(emulator/launch.cpp PROPERTIES COMPILE_DEFINITIONS
  "HALFWAVE_CXX=\"${CMAKE_CXX_COMPILER}\";HALFWAVE_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

if(HALFWAVE_WITH_CUDA)
  halfwave_add_tests(compiler_tests SOURCES compiler_test.cpp LIBRARIES halfwave_cuda)
endif()

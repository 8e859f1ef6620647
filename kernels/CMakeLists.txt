file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(FILTER sources EXCLUDE REGEX "^jit/")
add_library(halfwave_kernels STATIC ${sources})
target_include_directories(halfwave_kernels PUBLIC ${PROJECT_SOURCE_DIR})
# Lets the rounding loop's selects become vector instructions.
set_source_files_properties(cpu/round.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)
# These are unrolled by hand, so -O3 would only take longer.
set_source_files_properties(cpu/portable.cpp cpu/avx2.cpp cpu/avx512.cpp
  PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

if(HALFWAVE_WITH_CUDA)
  file(GLOB device_headers CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
    */*.cuh */*shape.h */arguments.h plane/memory.h core/arithmetic.h core/causal/*.h
    core/check.h core/direct_sum.h core/levels.h core/noise.h core/rounding.h core/scalar.h
    core/tensor_map.h core/window.h)
  set(embedded ${CMAKE_CURRENT_BINARY_DIR}/device_headers.cpp)
  set(embed_script ${PROJECT_SOURCE_DIR}/scripts/cmake/EmbedHeaders.cmake)
  add_custom_command(OUTPUT ${embedded}
    COMMAND ${CMAKE_COMMAND} "-DHEADERS=${device_headers}" -DOUTPUT=${embedded} -P ${embed_script}
    DEPENDS ${device_headers} ${embed_script}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Embedding the device headers" VERBATIM)

  # It links no NVRTC, so that the tests can give it several.
  add_library(halfwave_compiler STATIC jit/cache.cpp jit/compiler.cpp ${embedded})
  target_include_directories(halfwave_compiler SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(halfwave_compiler PUBLIC halfwave_kernels)

  add_library(halfwave_cuda STATIC jit/cufft_plan.cpp jit/kernel.cpp)
  target_link_libraries(halfwave_cuda PUBLIC halfwave_compiler halfwave::cudart halfwave::cufft)
  # By path: CMake's CUDA::nvrtc also links the driver, which need not be there.
  target_link_libraries(halfwave_cuda PRIVATE ${CUDA_nvrtc_LIBRARY})
endif()

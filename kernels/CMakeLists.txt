add_library(halfwave_kernels STATIC
  cpu/round.cpp
  plan/cost.cpp
  plan/format.cpp
  plan/periods.cpp
  plan/plan.cpp
  plan/plane_plan.cpp
  plan/plane_source.cpp
  plan/problem.cpp
  plan/request.cpp
  plan/tables.cpp)
target_include_directories(halfwave_kernels PUBLIC ${PROJECT_SOURCE_DIR})
# Lets the rounding loop's selects become vector instructions.
set_source_files_properties(cpu/round.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

if(HALFWAVE_WITH_CUDA)
  set(device_headers
    cuda/device/plane_io.cuh
    cuda/device/plane_kernel.cuh
    cuda/device/plane_reader.cuh
    cuda/device/plane_taps.cuh
    cuda/device/plane_transform.cuh
    cuda/device/ptx.cuh
    cuda/device/round_kernel.cuh
    cuda/device/scaling.cuh
    cuda/device/team.cuh
    cuda/device/tile.cuh
    plan/arithmetic.h
    plan/plane_shape.h
    plan/rounding.h)
  set(embedded ${CMAKE_CURRENT_BINARY_DIR}/device_headers.cpp)
  set(embed_script ${PROJECT_SOURCE_DIR}/scripts/cmake/EmbedHeaders.cmake)
  add_custom_command(OUTPUT ${embedded}
    COMMAND ${CMAKE_COMMAND} "-DHEADERS=${device_headers}" -DOUTPUT=${embedded} -P ${embed_script}
    DEPENDS ${device_headers} ${embed_script}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Embedding the device headers" VERBATIM)

  add_library(halfwave_cuda STATIC
    cuda/compiler.cpp cuda/fft_plan.cpp cuda/kernel.cpp cuda/launch.cpp ${embedded})
  target_link_libraries(halfwave_cuda PUBLIC halfwave_kernels CUDA::cudart CUDA::cufft)
  # By path: CMake's CUDA::nvrtc also links the driver, which need not be there.
  target_link_libraries(halfwave_cuda PRIVATE ${CUDA_nvrtc_LIBRARY})
endif()

# Sets HALFWAVE_WITH_CUDA. The GPU engines need a CUDA build of torch, and the headers and libraries
# of its major version: a toolkit's, or else those of the wheels that torch brings. Kernels are
# compiled at run time, so nothing here needs nvcc or an architecture.

# Defines what FindCUDAToolkit would, or sets `obstacle`.
function(halfwave_find_cuda_wheels major)
  cmake_path(GET torch_root PARENT_PATH site)
  file(GLOB wheels ${site}/nvidia/cu${major} ${site}/nvidia/cuda_* ${site}/nvidia/cufft)
  set(includes "")
  # Triton, which torch brings too, has the two headers that NVIDIA keeps in a wheel of their own.
  foreach(header cuda_runtime_api.h cufftXt.h nvrtc.h crt/host_config.h)
    unset(folder)
    find_path(folder ${header} PATHS ${wheels} ${site}/triton/backends/nvidia
      PATH_SUFFIXES include NO_DEFAULT_PATH NO_CACHE)
    if(NOT folder)
      set(obstacle "there is no CUDA ${major} toolkit (set CUDAToolkit_ROOT), and no ${header} among \
torch's packages (crt/ comes with: pip install nvidia-cuda-crt)" PARENT_SCOPE)
      return()
    endif()
    list(APPEND includes ${folder})
  endforeach()
  list(REMOVE_DUPLICATES includes)
  list(TRANSFORM wheels APPEND /lib)
  foreach(name cudart cufft nvrtc)
    list(TRANSFORM wheels APPEND /lib${name}.so.* OUTPUT_VARIABLE patterns)
    file(GLOB ${name} ${patterns})
    if(NOT ${name})
      set(obstacle "torch's packages lack lib${name}, and there is no toolkit" PARENT_SCOPE)
      return()
    endif()
    list(GET ${name} 0 ${name})
  endforeach()
  foreach(name cudart cufft)
    add_library(halfwave::${name} SHARED IMPORTED GLOBAL)
    set_target_properties(halfwave::${name} PROPERTIES
      IMPORTED_LOCATION ${${name}} INTERFACE_INCLUDE_DIRECTORIES "${includes}")
  endforeach()
  set(CUDAToolkit_INCLUDE_DIRS ${includes} PARENT_SCOPE)
  set(CUDA_nvrtc_LIBRARY ${nvrtc} PARENT_SCOPE)
endfunction()

set(HALFWAVE_WITH_CUDA OFF)
if(NOT HALFWAVE_CUDA OR (HALFWAVE_CUDA STREQUAL "AUTO" AND NOT HALFWAVE_TORCH_CUDA_VERSION))
  message(STATUS "Building without the GPU engines")
  return()
endif()

set(obstacle "")
string(REGEX MATCH "^[0-9]+" torch_cuda_major "${HALFWAVE_TORCH_CUDA_VERSION}")
find_package(CUDAToolkit 12.8 QUIET)
if(NOT HALFWAVE_TORCH_CUDA_VERSION)
  set(obstacle "this torch has no CUDA")
elseif(HALFWAVE_TORCH_CUDA_VERSION VERSION_LESS 12.8)
  # It is torch's copy of the CUDA runtime that gets loaded, whatever the toolkit's version.
  set(obstacle "torch has CUDA ${HALFWAVE_TORCH_CUDA_VERSION}, and 12.8 or later is needed")
elseif(CUDAToolkit_FOUND AND CUDAToolkit_VERSION_MAJOR EQUAL torch_cuda_major)
  set(cuda_source "the CUDA ${CUDAToolkit_VERSION} toolkit")
  add_library(halfwave::cudart ALIAS CUDA::cudart)
  add_library(halfwave::cufft ALIAS CUDA::cufft)
else()
  set(cuda_source "torch's own CUDA ${HALFWAVE_TORCH_CUDA_VERSION}")
  halfwave_find_cuda_wheels(${torch_cuda_major})
endif()

if(obstacle)
  message(FATAL_ERROR "Cannot build the GPU engines: ${obstacle}. To do without them, which is far "
    "slower on a GPU, set HALFWAVE_CUDA=OFF (for pip: -C cmake.define.HALFWAVE_CUDA=OFF).")
endif()
set(HALFWAVE_WITH_CUDA ON)
message(STATUS "Building the GPU engines with ${cuda_source}")

# Finds a LibTorch folder in CMAKE_PREFIX_PATH, or else the torch that Python_EXECUTABLE imports.
# find_package(Torch) is not used: it fails on a CUDA build where there is no toolkit, and guesses
# architectures where there is no GPU.
#
# Defines the targets halfwave::torch and, for a CUDA build of torch, halfwave::torch_cuda; and the
# variables HALFWAVE_TORCH_VERSION and HALFWAVE_TORCH_CUDA_VERSION (empty with no CUDA).
if(NOT Python_EXECUTABLE)
  find_path(torch_root build-version PATHS ${CMAKE_PREFIX_PATH} ENV CMAKE_PREFIX_PATH
    NO_DEFAULT_PATH NO_CACHE)
endif()

if(torch_root)
  # Such as 2.11.0+cu130.
  file(STRINGS ${torch_root}/build-version HALFWAVE_TORCH_VERSION LIMIT_COUNT 1)
  set(HALFWAVE_TORCH_CUDA_VERSION "")
  if(HALFWAVE_TORCH_VERSION MATCHES "\\+cu([0-9]+)([0-9])$")
    set(HALFWAVE_TORCH_CUDA_VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2})
  endif()
  set(torch_abi 1)
else()
  find_package(Python 3.10 QUIET COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import sys, torch; print(torch.__path__[0], sys.prefix, \
torch.__version__, int(torch.compiled_with_cxx11_abi()), torch.version.cuda, sep=';', end='')"
    OUTPUT_VARIABLE facts ERROR_VARIABLE complaint RESULT_VARIABLE failed)
  if(failed)
    message(FATAL_ERROR "There is no torch. Put a LibTorch folder in CMAKE_PREFIX_PATH; or install "
      "torch for Python (${Python_EXECUTABLE}), and give pip --no-build-isolation.\n${complaint}")
  endif()
  list(POP_FRONT facts torch_root python_prefix HALFWAVE_TORCH_VERSION torch_abi
       HALFWAVE_TORCH_CUDA_VERSION)
  string(REPLACE "None" "" HALFWAVE_TORCH_CUDA_VERSION "${HALFWAVE_TORCH_CUDA_VERSION}")
endif()
message(STATUS "Building against torch ${HALFWAVE_TORCH_VERSION} in ${torch_root}")

# conda keeps torch's headers and libraries in the environment's prefix.
set(torch_places PATHS ${torch_root} ${python_prefix} NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_path(torch_include ATen/ATen.h ${torch_places} PATH_SUFFIXES include)

function(halfwave_link_torch target)
  foreach(name IN LISTS ARGN)
    find_library(${name}_path ${name} ${torch_places} PATH_SUFFIXES lib)
    # libtorch_cuda registers its kernels as it loads, so keep it though no symbol of it is used.
    target_link_libraries(${target} INTERFACE
      -Wl,--push-state,--no-as-needed ${${name}_path} -Wl,--pop-state)
  endforeach()
endfunction()

add_library(halfwave::torch INTERFACE IMPORTED)
target_include_directories(halfwave::torch INTERFACE
  ${torch_include} ${torch_include}/torch/csrc/api/include)
target_compile_definitions(halfwave::torch INTERFACE _GLIBCXX_USE_CXX11_ABI=${torch_abi})
# torch's libraries find their own dependencies at run time.
target_link_options(halfwave::torch INTERFACE -Wl,--allow-shlib-undefined)
halfwave_link_torch(halfwave::torch torch torch_cpu c10)

if(HALFWAVE_TORCH_CUDA_VERSION)
  add_library(halfwave::torch_cuda INTERFACE IMPORTED)
  halfwave_link_torch(halfwave::torch_cuda torch_cuda c10_cuda)
endif()

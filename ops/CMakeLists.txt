file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/(no_)?gpu\\.cpp$")
add_library(halfwave SHARED ${sources})
target_include_directories(halfwave PUBLIC include ${PROJECT_SOURCE_DIR})
target_link_libraries(halfwave PUBLIC halfwave::torch PRIVATE halfwave_kernels)
# Nothing here is an inner loop, and most of the build's time goes to torch's templates.
target_compile_options(halfwave PRIVATE -O1)
# GCC finds false cases of this in torch's SmallVector.
target_compile_options(halfwave PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
target_precompile_headers(halfwave PRIVATE <ATen/core/Tensor.h> <torch/library.h>)

if(HALFWAVE_WITH_CUDA)
  target_sources(halfwave PRIVATE src/gpu.cpp)
  target_link_libraries(halfwave PRIVATE halfwave_cuda halfwave::torch_cuda)
  target_compile_definitions(halfwave PUBLIC HALFWAVE_WITH_CUDA)
else()
  target_sources(halfwave PRIVATE src/no_gpu.cpp)
endif()

# The Python package reads this before it loads the library, which works with no other torch.
file(CONFIGURE OUTPUT torch_version.txt CONTENT "${HALFWAVE_TORCH_VERSION}\n")

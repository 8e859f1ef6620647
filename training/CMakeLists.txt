find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)
find_package(ZLIB REQUIRED)

# All that needs no torch.
add_library(halfwave_training_core STATIC
  console.cpp measures.cpp recipe.cpp
  data/cifar.cpp data/data_set.cpp data/idx.cpp data/images.cpp data/input_file.cpp
  data/npy.cpp data/numpy_data_set.cpp data/zip.cpp
  study/energy.cpp study/files.cpp study/protocol.cpp study/store.cpp study/verdicts.cpp
  ${PROJECT_SOURCE_DIR}/ops/src/study/statistics.cpp)
target_include_directories(halfwave_training_core PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(halfwave_training_core PUBLIC
  nlohmann_json::nlohmann_json Threads::Threads ZLIB::ZLIB ${CMAKE_DL_LIBS})
target_compile_definitions(halfwave_training_core PUBLIC
  HALFWAVE_PROGRAM_VERSION="${PROJECT_VERSION}")

add_library(halfwave_training STATIC
  adamw.cpp batches.cpp device.cpp noise.cpp scoring.cpp train.cpp trainer.cpp treated_model.cpp
  study/costs.cpp study/run.cpp study/study.cpp study/study_data.cpp)
target_link_libraries(halfwave_training PUBLIC halfwave_models halfwave_training_core)
halfwave_compile_as_one_file(halfwave_training)
if(HALFWAVE_WITH_CUDA)
  target_link_libraries(halfwave_training PRIVATE halfwave::torch_cuda halfwave::cudart)
endif()

add_executable(halfwave_program main.cpp)
set_target_properties(halfwave_program PROPERTIES OUTPUT_NAME halfwave)
target_link_libraries(halfwave_program PRIVATE halfwave_training CLI11::CLI11)

foreach(target halfwave_training_core halfwave_training halfwave_program)
  target_compile_options(${target} PRIVATE -O1)
endforeach()

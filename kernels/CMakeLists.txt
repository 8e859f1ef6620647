add_library(halfwave_kernels STATIC
  cpu/round.cpp
  plan/cost.cpp
  plan/format.cpp
  plan/periods.cpp
  plan/plan.cpp
  plan/plane_plan.cpp
  plan/problem.cpp
  plan/request.cpp
  plan/tables.cpp)
target_include_directories(halfwave_kernels PUBLIC ${PROJECT_SOURCE_DIR})
# Lets the rounding loop's selects become vector instructions.
set_source_files_properties(cpu/round.cpp PROPERTIES COMPILE_OPTIONS -fno-trapping-math)

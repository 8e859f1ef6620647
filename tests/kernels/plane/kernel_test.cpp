// Each path of the plane kernel, forced, in the emulator.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/kernels/plane/harness.h"
#include "tests/kernels/problems.h"

namespace halfwave {
namespace {

using Case = PlaneCase;
using enum PaddingMode;

constexpr TablesInRegisters kAllInRegisters{true, true, true, true, true};

Problem channels_last(Problem problem) {
  problem.channels_last = true;
  return problem;
}

TEST_CASE("The emulated plane kernel is right with one warp a plane") {
  check_emulated(
      GENERATE(Case{.name = "odd",
                    .problem = depthwise_planes(9, 2, same_axis(7, 13), same_axis(7, 13)),
                    .limit = 4e-3,
                    .block = {.workers = 4, .in_registers = kAllInRegisters},
                    .input_scale = 1e-20F},
               Case{.name = "sliced",
                    .problem = depthwise_planes(11, 2, same_axis(14, 13), same_axis(14, 6), kFp16),
                    .block = {.warp_tiles = 0, .workers = 3},
                    .slices = 2},
               Case{.name = "tall",
                    .problem = depthwise_planes(3, 1, same_axis(53, 3), same_axis(26, 3), kFp16),
                    .block = {.warp_tiles = 0}},
               Case{.name = "bf16 operands",
                    .problem = depthwise_planes(2, 2, same_axis(9, 3), same_axis(12, 5), kFp32),
                    .precision = kBf16,
                    .limit = 1e-2,
                    .input_scale = 1e30F,
                    .backward = {true, false, true, false}}));
}

TEST_CASE("The emulated plane kernel is right with a warp group a plane") {
  check_emulated(
      GENERATE(Case{.name = "large",
                    .problem = depthwise_planes(3, 2, same_axis(56, 31), same_axis(56, 31)),
                    .limit = 4e-3,
                    .block = {.workers = 2}},
               Case{.name = "rectangular, with its tables in main memory",
                    .problem = depthwise_planes(5, 2, same_axis(37, 5), same_axis(28, 29), kFp32),
                    .block = {.in_registers = {.filter = true}, .tables_in_place = true},
                    .backward = {true, true, false, true}}));
}

TEST_CASE("The emulated plane kernel keeps fp32's accuracy with split operands") {
  check_emulated(
      GENERATE(Case{"one warp", depthwise_planes(5, 2, same_axis(7, 7), same_axis(7, 7), kFp32),
                    kFp32, 2e-6},
               Case{.name = "a warp group",
                    .problem = depthwise_planes(3, 1, same_axis(28, 29), same_axis(40, 13), kFp32),
                    .precision = kFp32,
                    .limit = 2e-6,
                    .input_scale = 1e-30F}));
}

TEST_CASE("The emulated plane kernel is right with strides, dilation and padding modes") {
  check_emulated(GENERATE(
      Case{"strided", depthwise_planes(3, 2, {30, 5, 2, 3, 4, 4}, {33, 4, 3, 1, 0, 7}, kFp16)},
      Case{"reflected and replicated", depthwise_planes(3, 2, {10, 7, 1, 1, 6, 0, kReflect},
                                                        {12, 9, 1, 2, 8, 8, kReplicate}, kFp16)}));
}

TEST_CASE("The emulated plane kernel is right on tiles") {
  check_emulated(GENERATE(
      Case{.name = "aligned",
           .problem = depthwise_planes(2, 2, same_axis(31, 7), same_axis(56, 7), kFp16),
           .cuts = {Cut{10}, Cut{.outputs = 24, .alignment = 4}},
           .block = {.workers = 2},
           .slices = 2},
      Case{.name = "strided beyond the span, with padding to spare",
           .problem = depthwise_planes(1, 2, {41, 2, 3, 1, 1, 0}, {37, 3, 2, 2, 15, 11}, kFp16),
           .cuts = {Cut{4}, Cut{6}},
           .block = {.warp_tiles = 0}},
      Case{
          .name = "interleaved, with gaps",
          .problem = depthwise_planes(1, 1, {40, 3, 2, 6, 7, 5}, {45, 4, 2, 5, 3, 9}, kFp16),
          .cuts = {Cut{.outputs = 3, .interleaved = true}, Cut{.outputs = 4, .interleaved = true}}},
      Case{.name = "reflected and wrapped",
           .problem = depthwise_planes(1, 2, {21, 5, 1, 1, 4, 2, kReflect},
                                       {30, 6, 1, 1, 3, 5, kCircular}, kFp16),
           .cuts = {Cut{9}, Cut{8}}}));
}

TEST_CASE("The emulated plane kernel is right on channels-last pixels") {
  check_emulated(GENERATE(
      Case{.name = "two vectors a pixel",
           .problem = channels_last(depthwise_planes(3, 32, same_axis(9, 3), {13, 5}, kFp16)),
           .block = {.channels = 16,
                     .channel_vector = 8,
                     .workers = 2,
                     .in_registers = {.filter = true}}},
      Case{.name = "in four chunks, with the last group not full",
           .problem =
               channels_last(depthwise_planes(3, 6, same_axis(33, 3), same_axis(42, 5), kFp16)),
           .block = {.warp_tiles = 0, .channels = 4, .channel_vector = 2}},
      Case{.name = "warp groups, on fp32 tiles",
           .problem =
               channels_last(depthwise_planes(1, 4, same_axis(19, 5), same_axis(35, 7), kFp32)),
           .cuts = {Cut{0}, Cut{19}},
           .block = {.channels = 2, .channel_vector = 2, .workers = 2},
           .slices = 2},
      Case{.name = "one channel at a time, replicated",
           .problem = channels_last(depthwise_planes(2, 3, {20, 3, 2, 1, 2, 2, kReplicate},
                                                     {11, 3, 1, 1, 4, 4, kReplicate}, kFp16)),
           .cuts = {Cut{5}, Cut{0}}}));
}

TEST_CASE("The emulated plane kernel is right on volumes") {
  const auto deep = [](int outputs) { return Cut{.outputs = outputs, .interleaved = true}; };
  check_emulated(GENERATE_COPY(
      Case{.name = "warp groups",
           .problem =
               depthwise_volumes(2, 2, same_axis(9, 5), same_axis(13, 3), same_axis(18, 3), kFp16),
           .cuts = {deep(5), Cut{0}, Cut{0}},
           .block = {.workers = 2}},
      Case{.name = "strided, dilated and channels-last",
           .problem = channels_last(depthwise_volumes(1, 4, {17, 3, 2, 3, 4, 2}, same_axis(11, 3),
                                                      same_axis(9, 2), kFp16)),
           .cuts = {deep(2), Cut{6}, Cut{0}},
           .block = {.channels = 4, .channel_vector = 4},
           .slices = 2},
      Case{.name = "reflected, and strided beyond the span",
           .problem = depthwise_volumes(2, 1, {11, 2, 3, 1, 2, 1, kReflect}, {6, 2}, {7, 3}, kFp32),
           .precision = kFp32,
           .limit = 2e-6,
           .cuts = {deep(3), Cut{0}, Cut{0}},
           .block = {.in_registers = kAllInRegisters},
           .input_scale = 1e25F}));
}

}  // namespace
}  // namespace halfwave

// Cuts a transform of up to three axes into passes, and launches one.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "kernels/core/device.h"
#include "kernels/core/kernel_call.h"
#include "kernels/core/planning/fft_sizes.h"
#include "kernels/passes/arguments.h"

namespace halfwave::passes {

HALFWAVE_MEMBERS(SideAxis, first, step, count, period, cut)
HALFWAVE_MEMBERS(SideShape, layout, element, vector, natural, multiplied, scaled, woven, axes)
HALFWAVE_MEMBERS(Stage, radix, pitch, shift, twiddles, matrix)
HALFWAVE_MEMBERS(Dimension, chunks, stages, stage, reach)
HALFWAVE_MEMBERS(PassShape, operand, forward, filters, inverse, twisted, measures, selective,
                 dimension, source, result, first_shift, untangling, threads, blocks)

// The quickest stages for so many complex points, if a line of them fits the card in `widest`.
// The caller sets the FFT size.
std::optional<AxisPlan> radices_for(int64_t points, Scalar operand, Scalar widest,
                                    const Device& device);

// For each point, in a multiprocessor's cycles.
double stage_cycles(int radix, Scalar operand);

struct Transform {
  Scalar operand = Scalar::kFp32;
  bool twisted = false;
  // Its planes go there and back in one pass, if they fit. That pays for a large tile.
  bool round_trip = false;
  AxisPlans axes{};  // Depth, rows and columns. One that is not there has no stages.

  // Of a norm, on tensor cores.
  [[nodiscard]] double gain() const;
  [[nodiscard]] int points(int axis) const;
  [[nodiscard]] int64_t points() const { return int64_t{points(0)} * points(1) * points(2); }
};

using SideAxes = std::array<SideAxis, 3>;

// From samples that lie so to a spectrum whose rows have so many `columns`, the last axis first.
// Every side is a complex array of operands, in which samples lie together until their axis is
// transformed. The caller puts its own tensors at the ends.
std::vector<PassShape> forward_passes(const Transform& transform, const SideAxes& samples,
                                      int columns, const Device& device);

// The passes that undo these, in the order in which they run.
std::vector<PassShape> inverted(std::vector<PassShape> passes);

// For so many planes.
double pass_seconds(const PassShape& pass, double planes, const Device& device);

// Gives the pass its pitches in shared memory, and its threads.
PassShape arranged(const PassShape& pass, const Device& device);

// The most columns, up to a power of two, that lie together and aligned in a tensor.
int widest_vector(const SideShape& shape, const Side& side, int most);

// `pass` has been arranged. The planes' inners count single planes.
void launch_pass(PassShape pass, PassArguments arguments, const Device& device,
                 const Launcher& launch);

// Gives every plane of a real tensor its Size. Its samples lie together.
void measure_planes(SideShape shape, MeasureArguments arguments, const Device& device,
                    const Launcher& launch);
inline constexpr int kLeastPart = 256;  // The samples that a block measures, unless a plane ends.
inline constexpr int kMostPartialSizes = 2048;
inline constexpr int64_t kPartialBytes = kMostPartialSizes * sizeof(Size);

// Between a real tensor and the whole periods that an FFT library takes.
void embed_planes(EmbedShape shape, EmbedArguments arguments, const Launcher& launch);

// It chooses the tiles and the vector. Returns the parts, of at most `most_parts`.
int multiply_spectra(ProductShape shape, ProductArguments arguments, int most_parts,
                     const Device& device, const Launcher& launch);

// The steps before and after the products: see sizes.cuh.
void size_results(const LevelArguments& arguments, const Launcher& launch);
void report_levels(const LevelArguments& arguments, bool in_doubles, const Launcher& launch);

}  // namespace halfwave::passes

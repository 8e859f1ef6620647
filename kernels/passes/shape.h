// What the host and the device agree on, for transforms of planes and volumes in passes through
// memory. Compiled for both. docs/internals/passes.md has the algorithm.
//
// A block loads a tile of [planes, depth, rows, columns] complex points into shared memory,
// transforms some of its dimensions, and stores it. A point's index on such a dimension has a digit
// for each stage, and a stage turns its own digit from a position's into a frequency's, in place.
#pragma once

#include "kernels/core/scalar.h"
#include "kernels/core/window.h"

namespace halfwave::passes {

inline constexpr int kDimensions = 4;
inline constexpr int kColumns = kDimensions - 1;
inline constexpr int kMostStages = 4;
inline constexpr int kLargestRadix = 32;

// Where a point lies, or how far a digit moves it.
struct Place {
  int shared = 0;
  int twiddle = 0;  // Among a stage's sets of twiddles.
  int at[kDimensions] = {};
};

// Numbers some of a tile's points by their digits, the fastest first.
struct Walk {
  static constexpr int kMostDigits = 1 + 3 * kMostStages;

  int digits = 0;
  int count = 1;
  int extent[kMostDigits] = {};
  Place step[kMostDigits] = {};

  constexpr void add(int size, Place place) {
    count *= size;
    if (size == 1) return;
    if (digits > 0 && continues(place)) {
      extent[digits - 1] *= size;
    } else {
      extent[digits] = size;
      step[digits++] = place;
    }
  }

  // The most columns, up to a power of two, that lie together and aligned in shared memory.
  [[nodiscard]] constexpr int widest_run(int most) const {
    if (digits == 0 || step[0].shared != 1 || step[0].at[kColumns] != 1) return 1;
    int bits = most | extent[0];
    for (int i = 1; i < digits; ++i) bits |= step[i].shared;
    return bits & -bits;
  }

  // Visits only the first point of each run.
  [[nodiscard]] constexpr Walk in_runs(int run) const {
    Walk walk = *this;
    walk.count /= run;
    walk.extent[0] /= run;
    walk.step[0].shared *= run;
    walk.step[0].at[kColumns] *= run;
    return walk;
  }

 private:
  [[nodiscard]] constexpr bool continues(Place next) const {
    const int size = extent[digits - 1];
    const Place& last = step[digits - 1];
    bool linear = next.shared == size * last.shared && next.twiddle == size * last.twiddle;
    for (int i = 0; i < kDimensions; ++i) linear &= next.at[i] == size * last.at[i];
    return linear;
  }
};

// Arrays of two are indexed by whether the transform is the inverse.
struct Stage {
  int radix = 1;
  int pitch = 1;  // Of its digit in shared memory.
  int shift = 0;  // Its results are halved so often.
  // Where they start in the kernel's tables.
  int twiddles[2] = {};
  int matrix[2] = {};
};

// One with no stages is not transformed, and has one digit.
struct Dimension {
  int chunks = 1;  // The tiles along it.
  int stages = 0;
  Stage stage[kMostStages] = {};
  // From this leading digit on, positions hold zeros on the way in, and are dropped on the way out.
  int reach[2] = {1, 1};

  [[nodiscard]] constexpr int digits() const { return greater(stages, 1); }
  [[nodiscard]] constexpr int size() const { return product(0, digits()); }

  [[nodiscard]] constexpr int product(int first, int last) const {
    int points = 1;
    for (int i = first; i < last; ++i) points *= stage[i].radix;
    return points;
  }
};

// Sample i is at position first + i * step of an axis, which wraps at `period`.
struct SideAxis {
  int first = 0;
  int step = 1;
  int count = 1;
  int period = 1;
  AxisCut cut{};

  [[nodiscard]] constexpr bool wraps() const {
    return first < 0 || first + (count - 1) * step >= period;
  }
  // No sample lies at this position or beyond.
  [[nodiscard]] constexpr int end() const {
    return wraps() ? period : first + (count - 1) * step + 1;
  }
};

enum class Layout : unsigned char {
  kComplex,
  kReal,
  kFolded,        // Real. A row's first half gives the real parts, and its second the imaginary.
  kHalfSpectrum,  // Of real rows, whose pairs of neighbours the tile holds as complex points.
};

// A tensor that a pass reads or writes.
struct SideShape {
  Layout layout = Layout::kComplex;
  Scalar element = Scalar::kFp32;
  int vector = 1;           // Columns that a thread moves at once.
  bool natural = false;     // Its frequencies are in order, where a tile's digits are reversed.
  bool multiplied = false;  // By the side's gain.
  bool scaled = false;      // The tile holds its values over 2^exponent, from its Size.
  // If not 0, the sectors of each four lines along this dimension lie in turn. The four lanes that
  // share a butterfly then read one line of the cache.
  int woven = 0;
  SideAxis axes[3] = {};

  [[nodiscard]] constexpr bool is_real() const {
    return layout == Layout::kReal || layout == Layout::kFolded;
  }
  [[nodiscard]] constexpr int column_bytes() const {
    return (is_real() ? 1 : 2) * scalar_bytes(element);
  }
};

struct PassShape {
  Scalar operand = Scalar::kFp32;  // 16-bit ones go through tensor cores.
  bool forward = false;
  bool filters =
      false;  // It multiplies by a spectrum, after the way forward and before the way back.
  bool inverse = false;
  bool twisted = false;    // The columns are folded, so their frequencies are a quarter less.
  bool measures = false;   // The product's energy, and the result's peak.
  bool selective = false;  // See Selection.
  Dimension dimension[kDimensions] = {};
  SideShape source{};
  SideShape result{};
  int first_shift = 0;  // An inverse's first points are halved so often.
  int untangling = 0;   // Where a half spectrum's twiddles start in the tables.
  int threads = 32;
  int blocks = 1;  // On a multiprocessor.

  [[nodiscard]] constexpr bool on_tensor_cores() const { return scalar_bytes(operand) == 2; }
  [[nodiscard]] constexpr int point_bytes() const { return 2 * scalar_bytes(operand); }
  [[nodiscard]] constexpr int shared_bytes() const {
    return dimension[0].stage[0].radix * dimension[0].stage[0].pitch * point_bytes();
  }

  // On tensor cores four lanes share a butterfly, and each lane has a share in two.
  [[nodiscard]] constexpr int sharing_lanes() const { return on_tensor_cores() ? 4 : 1; }
  [[nodiscard]] constexpr int own_butterflies() const { return on_tensor_cores() ? 2 : 1; }

  // The last that is transformed on the way forward.
  [[nodiscard]] constexpr int outermost() const {
    int axis = 1;
    while (axis < kColumns && dimension[axis].stages == 0) ++axis;
    return axis;
  }

  [[nodiscard]] constexpr bool weaves_filter() const {
    const Dimension& own = dimension[outermost()];
    return on_tensor_cores() && own.stage[own.stages - 1].radix % 4 == 0;
  }

  // The tiles in a plane.
  [[nodiscard]] constexpr int chunks() const {
    return dimension[1].chunks * dimension[2].chunks * dimension[3].chunks;
  }

  // A bit for each of a side's axes that has a sample at every position of every tile.
  [[nodiscard]] constexpr int inside(const SideShape& side) const {
    int bits = 0;
    for (int axis = 0; axis < 3; ++axis) {
      const SideAxis& own = side.axes[axis];
      const int halves = axis == 2 && side.layout == Layout::kFolded ? 2 : 1;
      const int positions = halves * dimension[axis + 1].chunks * dimension[axis + 1].size();
      bits |= (own.first == 0 && own.step == 1 && own.count >= positions) << axis;
    }
    return bits;
  }

  // Over the points that are loaded, or else over those that are stored.
  [[nodiscard]] constexpr Walk side_walk(bool stored) const {
    const bool positions = stored ? inverse : forward;
    Walk walk;
    for (int axis = kColumns; axis >= 0; --axis) {
      const Dimension& own = dimension[axis];
      add_digits(walk, axis, positions ? own.reach[stored] : own.stage[0].radix,
                 (stored ? result : source).natural);
    }
    return walk;
  }

  // Over the frequencies of one dimension, in order.
  [[nodiscard]] constexpr Walk frequency_walk(int axis) const {
    Walk walk;
    add_digits(walk, axis, dimension[axis].stage[0].radix, true);
    return walk;
  }

  // Over the first points of a stage's butterflies. Outer dimensions still hold positions.
  [[nodiscard]] constexpr Walk butterfly_walk(int axis, int index, bool inverts) const {
    const Dimension& own = dimension[axis];
    Walk walk;
    for (int inner = kColumns; inner > axis; --inner)
      add_digits(walk, inner, dimension[inner].stage[0].radix);
    // The twiddles go by the frequency so far, and forward also by the next digit.
    const int next = inverts || index + 1 == own.stages ? 1 : own.stage[index + 1].radix;
    for (int i = own.stages - 1; i >= 0; --i) {
      Place step{own.stage[i].pitch};
      if (has_twiddles(axis, index, inverts))
        step.twiddle = i < index ? next * own.product(i + 1, index) : i == index + 1 && !inverts;
      step.at[axis] = own.product(i + 1, own.stages);
      if (i != index) walk.add(own.stage[i].radix, step);
    }
    for (int outer = axis - 1; outer >= 0; --outer)
      add_digits(walk, outer, dimension[outer].reach[inverts]);
    return walk;
  }

  [[nodiscard]] constexpr bool has_twiddles(int axis, int index, bool inverts) const {
    return inverts ? index > 0 : index + 1 < dimension[axis].stages;
  }

  [[nodiscard]] constexpr int twiddle_sets(int axis, int index, bool inverts) const {
    const Dimension& own = dimension[axis];
    return own.product(0, index) * (inverts ? 1 : own.stage[index + 1].radix);
  }

  // 2 where a thread's two butterflies, or else the points of its one, are neighbours.
  [[nodiscard]] constexpr int butterfly_run(int axis, int index, bool inverts) const {
    const Stage& stage = dimension[axis].stage[index];
    const Walk walk = butterfly_walk(axis, index, inverts);
    if (on_tensor_cores()) return stage.pitch % 2 == 0 ? walk.widest_run(2) : 1;
    int bits = operand == Scalar::kFp32 && stage.pitch == 1 ? stage.radix : 1;
    if (index == 0) bits |= dimension[axis].reach[0] | dimension[axis].reach[1];
    for (int i = 0; i < walk.digits; ++i) bits |= walk.step[i].shared;
    return 2 - bits % 2;
  }

 private:
  constexpr void add_digits(Walk& walk, int axis, int leading, bool natural = false) const {
    const Dimension& own = dimension[axis];
    for (int turn = 0; turn < own.digits(); ++turn) {
      const int i = natural ? turn : own.digits() - 1 - turn;
      Place step{own.stage[i].pitch};
      step.at[axis] = natural ? own.product(0, i) : own.product(i + 1, own.digits());
      walk.add(i == 0 ? leading : own.stage[i].radix, step);
    }
  }
};

}  // namespace halfwave::passes

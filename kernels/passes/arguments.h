// The arguments of the passes, and of the small kernels around them. Compiled for host and device.
#pragma once

#include "kernels/passes/shape.h"

namespace halfwave::passes {

// Of a signal, an item's tile, a group and a channel in it. Of filters, an output, a group and an
// input.
struct Plane {
  int outer = 0;
  int group = 0;
  int inner = 0;
};

// Something for each plane. The strides are in bytes.
struct PlaneArray {
  void* data = nullptr;
  long long outer = 0;
  long long group = 0;
  long long inner = 0;

  template <class Value = char>
  [[nodiscard]] Value* at(Plane plane) const {
    return reinterpret_cast<Value*>(static_cast<char*>(data) + plane.outer * outer +
                                    plane.group * group + plane.inner * inner);
  }
  [[nodiscard]] PlaneArray from(Plane first) const { return {at(first), outer, group, inner}; }
  [[nodiscard]] PlaneArray transposed() const { return {data, inner, group, outer}; }
};

// The planes of one launch.
struct Planes {
  Divisor outers{};
  int groups = 1;
  Divisor inners{};
  int first_outer = 0;
  Divisor tiles[3] = {Divisor(), Divisor(), Divisor()};  // Of an item, along each axis.

  [[nodiscard]] constexpr int count() const { return outers.value * groups * inners.value; }

  [[nodiscard]] constexpr Plane at(int index) const {
    const int inner = inners.split(index);
    const int outer = outers.split(index);
    return {outer, index, inner};
  }

  struct ItemTile {
    int item = 0;
    int tile[3] = {};
  };

  [[nodiscard]] constexpr ItemTile item_tile(Plane plane) const {
    int item = first_outer + plane.outer;
    const int across = tiles[2].split(item);
    const int down = tiles[1].split(item);
    const int deep = tiles[0].split(item);
    return {item, {deep, down, across}};
  }
};

// A wider transform stands in for repairs only where the check asks for it, which the host cannot
// know. So its kernels always start, and skip the planes that are not wanted.
struct Selection {
  const bool* any = nullptr;  // Null if all are wanted.
  PlaneArray wanted{};        // By item and group.

  [[nodiscard]] bool wants_any() const { return any == nullptr || *any; }
  [[nodiscard]] bool wants(const Planes& planes, Plane plane) const {
    return any == nullptr || *wanted.at<bool>({planes.item_tile(plane).item, plane.group});
  }
};

// So low that a plane of zeros never sets the scale of a sum.
inline constexpr int kExponentOfZeros = -10000;

// Of a plane that is transformed, in units of 2^exponent, so that no square leaves its range. A
// result's are made from its terms', before it is.
struct Size {
  float squares = 0;  // Of a result, those of its sources' noise, in roundoffs.
  float sum = 0;      // Of magnitudes. Of a result, a ceiling on its samples.
  float peak = 0;     // Of a result, its own, once it is written.
  int exponent = 2 * kExponentOfZeros;
};

struct Side {
  PlaneArray values{};
  int lengths[3] = {};
  int strides[3] = {};  // In points, or in samples if they are folded.
  PlaneArray sizes{};
  PlaneArray bias{};
  double gain = 1;
  // Multiplies the frequencies of a half spectrum that stand for two.
  float doubled = 1;
  bool conjugates = false;
};

// The kernels that only copy or measure learn their sizes as they run, so that one serves them all.
// Their shape's axes say only what kind each is. They go through runs of neighbouring columns.
struct Runs {
  SideAxis axes[3] = {};
  Divisor steps[3] = {Divisor(), Divisor(), Divisor()};
  Divisor columns{};
  Divisor rows{};
  int count = 0;
};

struct PassArguments {
  Planes planes;  // Its inners count tiles of planes.
  int inners = 1;
  Side source;
  Side result;
  PlaneArray filters{};
  PlaneArray energies{};  // A float for each warp of each of the plane's tiles.
  Selection selection{};
  int grid = 0;
};

struct EmbedShape {
  SideShape side;
  Scalar periods = Scalar::kFp32;
  bool stored = false;

  static constexpr int kThreads = 256;
  static constexpr int kRuns = 4;  // Of a thread.
};

struct EmbedArguments {
  Planes planes;
  Side side;
  PlaneArray periods;
  Runs runs{};
  Divisor parts{};  // The blocks for a plane.
};

struct MeasureShape {
  SideShape side;
  int threads = 32;

  static constexpr int kBatch = 32;  // The samples that a thread has in flight.

  [[nodiscard]] constexpr int loads() const { return lesser(kBatch / side.vector, 8); }
  [[nodiscard]] constexpr int batches(int runs) const { return divide_up(runs, loads() * threads); }
};

struct MeasureArguments {
  Planes planes;
  Side side;
  Size* partial = nullptr;  // For each part of each plane, if there are several.
  Runs runs{};
  Divisor parts{};
  // The L2 norm is scaled into [2^top, 2^(top + 1)), or if `by_sum` the L1 norm.
  int top = 0;
  bool by_sum = false;
  Selection selection{};
  int grid = 0;
};

// Each plane of a result sums products of two others. The first factor's planes are numbered by the
// result's outer, its group and the term; the second's by its inner, its group and the term.
struct Terms {
  PlaneArray first{};
  PlaneArray second{};
};

inline constexpr int kResultsABlock = 8;  // When they are sized, by a warp each.

struct LevelArguments {
  Planes planes;
  Terms factors{};  // Their Sizes.
  int terms = 0;
  PlaneArray sizes{};
  bool of_taps = false;
  float peak_weight = 0;  // The norm that a plane counts as, at least, for a peak of 1.
  PlaneArray energies{};
  int parts = 0;
  float energy_gain = 1;
  PlaneArray levels{};  // By item. Each has a record for every tile.
  Selection selection{};
};

struct ProductShape {
  Scalar first = Scalar::kFp32;
  Scalar second = Scalar::kFp32;
  Scalar result = Scalar::kFp32;
  // A thread makes so many outers by so many inners, at so many frequencies.
  int outers = 1;
  int inners = 1;
  int vector = 1;
  bool conjugates[2] = {};

  bool scaled = false;
  bool measures = false;

  static constexpr int kThreads = 128;
};

struct ProductArguments {
  Terms factors;
  PlaneArray result;
  Plane count;
  int terms = 0;
  int frequencies = 0;
  Terms factor_sizes{};
  PlaneArray sizes{};
  // A sum may come in chunks of terms.
  bool continues = false;
  bool ends = true;
  PlaneArray energies{};  // A float for each part of the frequencies.
  float term_weight = 0;  // Of each term's own energy, beside the sum's.
  Selection selection{};

  Planes tiles{};  // Of results, that a thread makes.

  int parts = 1;
  int grid = 0;
};

}  // namespace halfwave::passes

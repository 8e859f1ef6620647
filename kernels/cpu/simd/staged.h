// The kernel for dense layers and wide groups. A vector holds neighbouring channels, the spectra
// lie in shared memory, and each frequency gets a matrix product.
#pragma once

#include "kernels/cpu/simd/products.h"
#include "kernels/cpu/simd/transform.h"

namespace halfwave::cpu::HALFWAVE_SET {

class Staged {
 public:
  explicit Staged(const Pass& pass) : pass_(pass), arena_(pass.shared) {}

  bool run() {
    const int64_t all_vectors = divide_up(plan_.results(problem_), kLanes);
    const int64_t all_units = plan_.units(problem_);
    for (group_ = 0; group_ < problem_.groups; ++group_) {
      for (int64_t first = 0; first < all_vectors; first += plan_.vector_chunk) {
        const Range vectors{first, std::min(plan_.vector_chunk, all_vectors - first)};
        if (pass_.result) fft_taps(group_ * all_vectors + first, vectors);
        for (int64_t unit = 0; unit < all_units; unit += plan_.unit_chunk) {
          const Range units{unit, std::min(plan_.unit_chunk, all_units - unit)};
          if (first == 0 || units.count < all_units) {
            move(pass_.source, units, {0, source_vectors_}, source_);
          }
          run_chunk(units, vectors);
        }
        if (pass_.grad_taps) move(pass_.grad_taps, {0, sources_}, vectors, grad_taps_);
      }
    }
    return saw_extremes_;
  }

 private:
  struct Range {
    int64_t first;
    int64_t count;
  };

  void fft_taps(int64_t chunk, Range vectors) {
    if (!pass_.kept) return move(pass_.taps, {0, sources_}, vectors, taps_);
    // A byte after the spectra remembers whether the taps were extreme.
    const int64_t bytes = sources_ * vectors.count * tile_.spectrum_pitch * sizeof(Complex);
    std::byte* kept = pass_.kept(chunk, bytes + 1, [&](std::byte* fresh) {
      const bool before = saw_extremes_.exchange(false);
      move(pass_.taps, {0, sources_}, vectors, reinterpret_cast<Complex*>(fresh));
      fresh[bytes] = std::byte{saw_extremes_.exchange(before)};
    });
    if (kept[bytes] != std::byte{}) saw_extremes_ = true;
    taps_ = reinterpret_cast<Complex*>(kept);
  }

  void run_chunk(Range units, Range vectors) {
    if (pass_.result) {
      const auto product =
          plan_.backward ? multiply_matrices<Product::kInput> : multiply_matrices<Product::kOutput>;
      multiply(product, taps_, result_, vectors, {units.count, sources_});
      move(pass_.result, units, vectors, result_);
    }
    if (pass_.grad_taps) {
      move(pass_.input, units, vectors, result_);
      multiply(multiply_matrices<Product::kGradient>, result_, grad_taps_, vectors,
               {sources_, units.count, units.first > 0});
    }
  }

  void multiply(decltype(&multiply_matrices<Product::kInput>) product, Complex* factors,
                Complex* sums, Range vectors, const ProductShape& shape) const {
    const int64_t pitch = tile_.spectrum_pitch;
    pass_.threads.share(tile_.spectrum, [&](int /*worker*/, int64_t first, int64_t end) {
      for (int64_t i = first; i < end; ++i) {
        product({source_ + i, source_vectors_, pitch}, {factors + i, vectors.count, pitch},
                {sums + i, vectors.count, pitch}, shape);
      }
    });
  }

  // A row is a unit or, for filters, a source channel.
  [[nodiscard]] Bundle bundle(const Operand& operand, int64_t row, int64_t vector) const {
    const int64_t first = vector * kLanes;
    const int64_t outputs = problem_.group_outputs;
    const int64_t width = operand.role == Role::kTaps    ? plan_.results(problem_)
                          : operand.role == Role::kInput ? problem_.group_inputs
                                                         : outputs;
    const auto count = static_cast<int>(std::min<int64_t>(kLanes, width - first));
    const int64_t tiles = plan_.tiling.count();
    Bundle bundle(pass_.map, operand, problem_.groups);
    if (operand.role != Role::kTaps) {
      bundle.add(0, count, {row / tiles, group_ * width + first, group_}, {0, 1, 0}, row % tiles);
    } else if (plan_.backward) {
      bundle.add(0, count, {group_ * outputs + row, first, group_}, {0, 1, 0});
    } else {
      bundle.add(0, count, {group_ * outputs + first, row, group_}, {1, 0, 0});
    }
    return bundle;
  }

  // Transforms an operand that is read, and inverts one that is written.
  void move(const Operand& operand, Range rows, Range vectors, Complex* spectra) {
    pass_.threads.share(rows.count * vectors.count, [&](int worker, int64_t first, int64_t end) {
      Arena arena(pass_.own + worker * pass_.own_bytes);
      Transform transform(pass_.map, arena);
      Complex* partial = arena.take(tile_.partial);
      for (int64_t i = first; i < end; ++i) {
        const Bundle windows =
            bundle(operand, rows.first + i / vectors.count, vectors.first + i % vectors.count);
        Complex* spectrum = spectra + i * tile_.spectrum_pitch;
        operand.written ? transform.ifft(windows, partial, spectrum)
                        : transform.fft(windows, partial, spectrum);
      }
      if (transform.saw_extremes()) saw_extremes_ = true;
    });
  }

  const Pass& pass_;
  const Problem& problem_ = pass_.problem;
  const CpuPass& plan_ = pass_.plan;
  const CpuTile& tile_ = pass_.map.tile;
  const int64_t sources_ = plan_.sources(problem_);
  const int64_t source_vectors_ = divide_up(sources_, kLanes);
  int64_t group_ = 0;
  std::atomic<bool> saw_extremes_ = false;

  // cpu_memory counts these.
  Arena arena_;
  Complex* source_ = arena_.take(plan_.unit_chunk * source_vectors_ * tile_.spectrum_pitch);
  Complex* result_ = arena_.take(plan_.unit_chunk * plan_.vector_chunk * tile_.spectrum_pitch);
  Complex* taps_ = arena_.take(sources_ * plan_.vector_chunk * tile_.spectrum_pitch);
  Complex* grad_taps_ = arena_.take(0);
};

}  // namespace halfwave::cpu::HALFWAVE_SET

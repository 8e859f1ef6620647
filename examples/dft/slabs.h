// The MPI back end. Each rank takes a slab of rows, and after an all-to-all transpose a slab of
// columns. A failed MPI call ends all ranks, which is MPI's default.
#pragma once

#include "examples/dft/backends.h"

namespace halfwave::dft {

// The ranks that mpirun started, or this process alone. There is one in a program's life.
class Ranks {
 public:
  Ranks();
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  [[nodiscard]] int rank() const { return rank_; }

  // All ranks call this. Only rank 0's matrix is read and written.
  double transform(Matrix& matrix, const Job& job) const;

  // Ends all ranks, since the others may be waiting for this one.
  [[noreturn]] static void abort();

 private:
  // From a slab of the rows of a matrix with `height` of them, a slab of its transpose's.
  [[nodiscard]] Matrix transposed(const Matrix& slab, int64_t height) const;

  int rank_ = 0;
  int count_ = 1;
};

}  // namespace halfwave::dft

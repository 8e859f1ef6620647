#include "examples/dft/slabs.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace halfwave::dft {
namespace {

// `lines` lines of `length` values each, shared as evenly as can be. A rank may get none.
struct Shares {
  Shares(int64_t lines, int64_t length, int ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      starts.push_back(static_cast<int>(lines * rank / ranks * length));
      counts.push_back(static_cast<int>(lines * (rank + 1) / ranks * length) - starts.back());
    }
  }

  std::vector<int> starts;
  std::vector<int> counts;
};

Matrix empty_slab(int64_t width, int64_t height, int rank, int ranks) {
  const int64_t rows = Shares(height, 1, ranks).counts[rank];
  return {width, rows, std::vector<Complex>(width * rows)};
}

std::vector<Complex> columns_of(const Matrix& matrix) {
  // A band of rows stays in the cache while its columns are read.
  constexpr int64_t kBand = 8;
  std::vector<Complex> columns(matrix.values.size());
  for (int64_t top = 0; top < matrix.height; top += kBand) {
    for (int64_t column = 0; column < matrix.width; ++column) {
      for (int64_t row = top; row < std::min(top + kBand, matrix.height); ++row)
        columns[column * matrix.height + row] = matrix.values[row * matrix.width + column];
    }
  }
  return columns;
}

}  // namespace

Ranks::Ranks() {
  // The library may start threads, but only this one calls MPI.
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &count_);
}

Ranks::~Ranks() { MPI_Finalize(); }

void Ranks::abort() {
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::_Exit(EXIT_FAILURE);
}

double Ranks::transform(Matrix& matrix, const Job& job) const {
  std::array sizes{matrix.width, matrix.height};
  MPI_Bcast(sizes.data(), 2, MPI_INT64_T, 0, MPI_COMM_WORLD);
  const auto [width, height] = sizes;
  const Shares rows(height, width, count_);
  Matrix slab = empty_slab(width, height, rank_, count_);
  MPI_Scatterv(matrix.values.data(), rows.counts.data(), rows.starts.data(), MPI_C_DOUBLE_COMPLEX,
               slab.values.data(), rows.counts[rank_], MPI_C_DOUBLE_COMPLEX, 0, MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  const double seconds = seconds_of([&] {
    for (const int64_t whole_height : {sizes[1], sizes[0]}) {
      transform_rows(slab, job);
      slab = transposed(slab, whole_height);
    }
    MPI_Barrier(MPI_COMM_WORLD);
  });
  MPI_Gatherv(slab.values.data(), rows.counts[rank_], MPI_C_DOUBLE_COMPLEX, matrix.values.data(),
              rows.counts.data(), rows.starts.data(), MPI_C_DOUBLE_COMPLEX, 0, MPI_COMM_WORLD);
  return seconds;
}

Matrix Ranks::transposed(const Matrix& slab, int64_t height) const {
  Matrix result = empty_slab(height, slab.width, rank_, count_);
  // Each rank's columns are sent as rows, so that what arrives is a piece of each new row.
  const std::vector<Complex> sent = columns_of(slab);
  std::vector<Complex> received(result.values.size());
  const Shares to(slab.width, slab.height, count_);
  const Shares from(height, result.height, count_);
  MPI_Alltoallv(sent.data(), to.counts.data(), to.starts.data(), MPI_C_DOUBLE_COMPLEX,
                received.data(), from.counts.data(), from.starts.data(), MPI_C_DOUBLE_COMPLEX,
                MPI_COMM_WORLD);
  const Shares pieces(height, 1, count_);
  const Complex* piece = received.data();
  for (int rank = 0; rank < count_; ++rank) {
    for (int64_t row = 0; row < result.height; ++row, piece += pieces.counts[rank])
      std::copy_n(piece, pieces.counts[rank],
                  result.values.data() + row * height + pieces.starts[rank]);
  }
  return result;
}

}  // namespace halfwave::dft

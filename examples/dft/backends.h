// The ways to transform a matrix in place. Each returns the seconds that the transform took once
// the values were where it runs.
#pragma once

#include <chrono>
#include <string>

#include "examples/dft/matrix.h"

namespace halfwave::dft {

struct Job {
  bool reverse = false;  // Then the sums are divided by their number of terms.
  std::string precision = "fp64";
  int threads = 1;
};

// The rows' sums and then the columns', term by term, in fp64 or else in fp32.
double by_summation(Matrix& matrix, const Job& job);

// Throws unless the library takes the precision and, if `on_gpu`, finds a GPU. Sets its threads.
void prepare_library(const Job& job, bool on_gpu);

double on_threads(Matrix& matrix, const Job& job);
double on_gpu(Matrix& matrix, const Job& job);

// Each row alone, by the library on the CPU.
void transform_rows(Matrix& matrix, const Job& job);

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace halfwave::dft

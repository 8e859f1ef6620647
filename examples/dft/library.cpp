// The back ends' calls to the library: all of the program that needs torch.
#include <ATen/Parallel.h>
#include <ATen/ops/from_blob.h>
#include <halfwave/fft.h>
#include <torch/cuda.h>

#include "examples/dft/backends.h"

namespace halfwave::dft {
namespace {

at::Tensor view_of(Matrix& matrix) {
  return at::from_blob(matrix.values.data(), {matrix.height, matrix.width}, at::kComplexDouble);
}

fft::FftOptions options_of(const Job& job) { return fft::FftOptions().precision(job.precision); }

at::Tensor transformed(const at::Tensor& values, const Job& job) {
  return (job.reverse ? fft::ifft2 : fft::fft2)(values, options_of(job));
}

// A user needs the message, and not torch's backtrace.
template <class Work>
auto plainly(const Work& work) {
  try {
    return work();
  } catch (const c10::Error& error) {
    throw std::runtime_error(error.what_without_backtrace());
  }
}

}  // namespace

void prepare_library(const Job& job, bool on_gpu) {
  plainly([&] {
    Matrix one{1, 1, {0}};
    fft::explain(view_of(one), 2, options_of(job));
    TORCH_CHECK(!on_gpu || torch::cuda::is_available(),
                "the cuda back end needs a GPU, and torch finds none");
    at::set_num_threads(job.threads);
  });
}

double on_threads(Matrix& matrix, const Job& job) {
  const at::Tensor values = view_of(matrix);
  return plainly([&] { return seconds_of([&] { values.copy_(transformed(values, job)); }); });
}

double on_gpu(Matrix& matrix, const Job& job) {
  return plainly([&] {
    at::Tensor values = view_of(matrix).to(at::kCUDA);
    const double seconds = seconds_of([&] {
      values = transformed(values, job);
      torch::cuda::synchronize();
    });
    view_of(matrix).copy_(values);
    return seconds;
  });
}

void transform_rows(Matrix& matrix, const Job& job) {
  if (matrix.values.empty()) return;
  const at::Tensor rows = view_of(matrix);
  plainly([&] { rows.copy_((job.reverse ? fft::ifft : fft::fft)(rows, options_of(job))); });
}

}  // namespace halfwave::dft

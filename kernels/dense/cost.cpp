// How long a dense pass takes. The constants are an H200's.
#include "kernels/dense/plan.h"

#include <algorithm>

#include "kernels/core/arithmetic.h"
#include "kernels/dense/launch.h"

namespace halfwave {
namespace {

constexpr double kLaunchSeconds = 3e-6;
constexpr double kBytesASecond = 3.2e12;
constexpr double kFlopsASecond = 3.5e14;
constexpr double kUnitSeconds =
    2.5e-12;  // For a thread to move one vector of each plane of a quad.
constexpr double kQuadSeconds = 6.5e-10;  // The least that a quad takes, however small.

class Estimate {
 public:
  explicit Estimate(const DenseTask& task) : task_(task) {}

  [[nodiscard]] double measure(Role role) const {
    return real(problem_.batch * problem_.groups * task_.channels(role)) *
           real(problem_.plane_size(role)) * problem_.dtype.bytes() / bytes_a_second_;
  }

  [[nodiscard]] double transform(DenseStep step, Role role) const {
    const bool taps = role == Role::kTaps;
    const DenseShape shape =
        dense_transform(task_, step, role, problem_.channels_last && !taps).shape;
    const bool source = role == pass_.source();
    const double repeats = source && tile_chunks_ > 1 ? channel_chunks_ : 1;
    const double quads =
        real(problem_.groups * divide_up(source ? task_.summed() : task_.made(), kQuad)) *
        real((taps ? task_.summed() : task_.all_tiles()) * task_.depth(role));
    const double elements = shape.rows * shape.columns;
    const double spectrum = step == DenseStep::kIfftFilter     ? 6.0 * pass_.slices
                            : step == DenseStep::kIfftProducts ? 0.5 * shape.terms
                                                               : task_.precision.bytes();
    const double bytes =
        kQuad * (spectrum * pass_.points() + (taps ? 0 : elements * problem_.dtype.bytes()));
    const double flops =
        kQuad * 32.0 * shape.warp_tiles() * shape.columns * (shape.rows + shape.fft_columns);
    const double units = shape.channels_last ? elements : elements / shape.vector;
    const double launches =
        group_chunks_ * (source ? repeats : channel_chunks_) * (taps ? 1 : tile_chunks_);
    // Few large planes fit a multiprocessor, and then hide little latency.
    const double crowding = 0.85 + pass_.points() / 24000.0;
    const double each = crowding * (bytes / bytes_a_second_ + products_ * flops / flops_a_second_ +
                                    units * kUnitSeconds / task_.device.scalar_speed());
    return launches * kLaunchSeconds +
           repeats * quads * std::max(each, kQuadSeconds / task_.device.scalar_speed());
  }

  // A block takes its terms in turns, and each is a trip to L2.
  [[nodiscard]] double levels(Role made) const {
    constexpr double kTurnSeconds = 4.5e-6;
    const bool of_taps = made == Role::kTaps;
    const int64_t rows = of_taps ? task_.summed() : pass_.tiles;
    const int64_t terms = of_taps ? pass_.tiles : task_.summed();
    const int64_t turns = problem_.rank < 3
                              ? divide_up(terms, 128)
                              : divide_up(terms, 32) * divide_up(task_.depth(pass_.source()), 16);
    const double blocks =
        real(pass_.groups * divide_up(rows, LevelArguments::kRows) * divide_up(pass_.channels, 32));
    return group_chunks_ * channel_chunks_ * tile_chunks_ * kTurnSeconds *
           (real(turns) * std::max(blocks / (2 * task_.device.multiprocessors), 1.0) - 1);
  }

  [[nodiscard]] double product(Product kind) const {
    const ProductShape shape = dense_product(task_, kind);
    const double source_rows = real(pass_.tiles * task_.depth(pass_.source()));
    const int64_t result_rows = pass_.tiles * task_.depth(pass_.result());
    const double taps = real(task_.depth(Role::kTaps));
    const double channels = real(round_up(pass_.channels, kQuad));
    const double filter_bytes = shape.over_rows() ? 4.0 * pass_.slices * (tile_chunks_ > 1 ? 2 : 1)
                                                  : task_.precision.bytes();
    const double bytes =
        (source_rows * real(round_up(task_.summed(), kQuad)) + real(result_rows) * channels) *
            task_.precision.bytes() +
        taps * real(task_.summed()) * channels * filter_bytes;
    const double rows =
        real(round_up(shape.over_rows() ? task_.summed() : result_rows, shape.rows()));
    const double terms =
        shape.over_rows() ? source_rows : real(round_up(task_.summed(), shape.kStepTerms));
    const double flops = 4 * products_ * taps * rows * (terms + 2 * shape.kStepTerms / taps) *
                         real(round_up(pass_.channels, kQuad * shape.quads()));
    const double moving = bytes / bytes_a_second_;
    const double multiplying = flops / flops_a_second_;
    return group_chunks_ * channel_chunks_ * tile_chunks_ *
           (kLaunchSeconds + real(pass_.groups * pass_.points()) * std::hypot(moving, multiplying));
  }

 private:
  const DenseTask& task_;
  const Problem& problem_ = task_.problem;
  const DensePass& pass_ = task_.pass;
  double bytes_a_second_ = kBytesASecond * task_.device.memory_speed();
  double flops_a_second_ = kFlopsASecond * task_.device.mma_speed();
  double products_ = task_.precision == kFp32 ? 3 : 1;
  double group_chunks_ = real(divide_up(problem_.groups, pass_.groups));
  double channel_chunks_ = real(divide_up(task_.made(), pass_.channels));
  double tile_chunks_ = real(divide_up(task_.all_tiles(), pass_.tiles));
};

}  // namespace

double dense_seconds(const DenseTask& task, bool result, bool filter_gradient) {
  const Estimate estimate(task);
  const DensePass& pass = task.pass;
  double seconds = 2 * kLaunchSeconds + estimate.measure(pass.source()) +
                   estimate.transform(DenseStep::kFft, pass.source());
  if (result) {
    seconds += estimate.transform(DenseStep::kFftFilter, Role::kTaps);
    seconds += task.sums_few()
                   ? estimate.transform(DenseStep::kIfftProducts, pass.result())
                   : estimate.product(pass.backward ? Product::kInputGradient : Product::kOutput) +
                         estimate.transform(DenseStep::kIfft, pass.result());
  }
  if (filter_gradient) {
    seconds += estimate.measure(Role::kInput) + estimate.transform(DenseStep::kFft, Role::kInput) +
               estimate.product(Product::kFilterGradient) +
               estimate.transform(DenseStep::kIfftFilter, Role::kTaps);
  }
  return seconds;
}

double dense_levels_seconds(const DenseTask& task, Role made) {
  return Estimate(task).levels(made);
}

}  // namespace halfwave

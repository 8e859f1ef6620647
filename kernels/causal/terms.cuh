// Sums the head term by term: for doubles, for a stream's few new samples, and where there are no
// tensor cores. It repairs its own results.
#pragma once

#include "kernels/causal/line.cuh"
#include "kernels/device/reduce.cuh"

namespace halfwave::causal {

template <TermsShape S>
HW_INLINE void sum_term_by_term(const TermsArguments& arguments) {
  using Real = RealOf<S.kind.source>;
  const Sum& sum = arguments.sum;
  const long long warp = 1LL * ptx::block_index() * (S.kThreads / 32) + ptx::thread_index() / 32;
  const auto own = static_cast<int>(warp / arguments.warps_a_line);
  if (own >= sum.items * sum.channels) return;
  const Line<S.kind> line(sum, own / sum.channels, own % sum.channels);
  const int index =
      static_cast<int>(warp % arguments.warps_a_line) * (32 / S.lanes) + lane() / S.lanes;

  if (sum.latest.data != nullptr) {
    if (lane() == 0) line.store_latest();
    ptx::sync_warp();
  }

  // A later tap that is not finite spoils even the results that it does not reach.
  bool finite = true;
  if (sum.padding == Padding::kMultiplied && (sum.margin > 0 || S.kind.levels == 0)) {
    for (int lag = sum.head + lane(); lag < sum.taps; lag += 32) finite &= is_finite(line.tap(lag));
    finite = ptx::ballot(!finite) == 0;
  }

  // So many lanes share the terms of the result at `at`.
  const auto sum_directly = [&]<int Lanes>(int at, int taps, Real(&total)[1]) {
    const int time = sum.first + at;
    total[0] = over_lanes<Lanes>(
        line.sum_terms(time, sum.sequences.around(time), taps, lane() % Lanes, Lanes), Plus());
    line.add_bias_and_skip(at, total);
  };
  const bool exists = index < sum.results;
  Real total[1] = {};
  bool doubtful = !finite;
  if (S.repairs && exists) {
    doubtful |= line.template nans<1>(index) != 0;
  } else if (exists) {
    sum_directly.template operator()<S.lanes>(index, sum.head, total);
    line.add_levels(index, sum.sequences.around(sum.first + index), total);
    doubtful |= sum.margin > 0 && sum.repairs && is_nan(total[0]);
  }
  Word pending = ptx::ballot(exists && doubtful && lane() % S.lanes == 0);
  HW_ROLLED
  for (int owner = 0; pending != 0; ++owner, pending >>= 1) {
    if (pending % 2 == 0) continue;
    Real again[1];
    sum_directly.template operator()<32>(ptx::from_lane(owner, index), sum.taps, again);
    if (lane() == owner) total[0] = again[0];
  }
  if (exists && (doubtful || !S.repairs) && lane() % S.lanes == 0) line.store(index, total);
}

}  // namespace halfwave::causal

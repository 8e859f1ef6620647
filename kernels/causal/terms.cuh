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

  // A later tap that is not finite spoils even the results that it does not reach.
  bool finite = true;
  if (sum.padding == Padding::kMultiplied && (sum.margin > 0 || S.kind.levels == 0)) {
    for (int lag = sum.head + lane(); lag < sum.taps; lag += 32) finite &= is_finite(line.tap(lag));
    finite = ptx::ballot(!finite) == 0;
  }
  if (index >= sum.results || (S.repairs && finite && line.template nans<1>(index) == 0)) return;

  const Interval sequence = sum.sequences.around(sum.first + index);
  Real total[1];
  const auto sum_directly = [&](int taps) {
    total[0] = over_lanes<S.lanes>(
        line.sum_terms(sum.first + index, sequence, taps, lane() % S.lanes, S.lanes), Plus());
    line.add_bias_and_skip(index, total);
  };
  sum_directly(S.repairs ? sum.reach() : sum.head);
  line.add_levels(index, sequence, total);
  const bool doubtful = S.kind.levels > 0 && sum.margin > 0 && is_nan(total[0]);
  if (!finite || (doubtful && sum.repairs)) sum_directly(sum.taps);
  if (lane() % S.lanes == 0) line.store(index, total);
}

}  // namespace halfwave::causal

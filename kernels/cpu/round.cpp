#include "kernels/cpu/round.h"

#include <algorithm>

namespace halfwave::cpu {

template <class Real>
void round_to(const Real* values, Real* rounded, int64_t count, Format format) {
  std::transform(values, values + count, rounded, format.rounding<Real>());
}

template void round_to(const float*, float*, int64_t, Format);
template void round_to(const double*, double*, int64_t, Format);

}  // namespace halfwave::cpu

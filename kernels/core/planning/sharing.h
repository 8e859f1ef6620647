// A kernel that is made for a size is the quickest, but a model whose sizes change from step to
// step would never stop compiling. So each family has a few tiles whose kernels serve any size, and
// prefers them where the sizes look like such a model's. Earlier calls have no say in this, so an
// input always gives the same bits.
#pragma once

#include "kernels/core/request.h"

namespace halfwave {

// Whether each is a multiple of 40, or 1, 3, 5 or 7 times a power of two. Or the caller says so.
bool has_lasting_sizes(const Job& job);

// How many times as fast as shared tiles any others must be. It is 1 for lasting sizes, and for
// planes that are small or have a common aspect.
double lead_over_shared(const Job& job);

}  // namespace halfwave

// The main loops move their tiles through one interface, whatever the tensors' layout:
//
//   start(batch)          clears the warp's memory, and sends for its first batch
//   await(batch, depth)   returns when the warp has its windows, for that tap of a volume
//   release(next)         says that the warp has read them, and which batch follows
//   store(batch)          writes the tiles of results that the warp has made
#pragma once

#include "kernels/toeplitz/channels_last.cuh"
#include "kernels/toeplitz/contiguous.cuh"

namespace halfwave {

template <ToeplitzShape S>
HW_INLINE auto traffic_of(const ToeplitzArguments& arguments) {
  if constexpr (S.channels_last()) {
    return SquareTraffic<S>(arguments);
  } else {
    return ContiguousTraffic<S>(arguments);
  }
}

}  // namespace halfwave

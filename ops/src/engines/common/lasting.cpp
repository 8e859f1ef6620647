#include "ops/src/engines/common/lasting.h"

#include <ATen/ops/empty_like.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <future>

namespace halfwave {

at::Tensor lasting_copy(const at::Tensor& tensor, at::Device device) {
  const auto allocate = [&] {
    const c10::InferenceMode usable_in_any_mode(false);
    return at::empty_like(tensor, at::device(device));
  };
  if (device.is_meta() || !gpu::serves(device)) return allocate().copy_(tensor);
  const auto finished = [&](const at::Tensor& result) {
    c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
    return result;
  };
  // torch.compile's CUDA graphs take all that their own thread allocates for their pool. The memory
  // may come with work still queued on the other thread's stream.
  at::Tensor copy = std::async(std::launch::async, [&] {
                      const c10::DeviceGuard guard(device);
                      return finished(allocate());
                    }).get();
  return finished(copy.copy_(tensor));
}

}  // namespace halfwave

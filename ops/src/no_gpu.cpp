#include "ops/src/gpu.h"

namespace halfwave::gpu {
namespace {

[[noreturn]] void refuse() { TORCH_CHECK(false, "Halfwave was built without CUDA"); }

}  // namespace

bool serves(at::Device /*device*/) { return false; }
Device describe(at::Device device) { return device.is_meta() ? kH200 : Device{!device.is_cpu()}; }

int64_t memory_bytes(at::Device /*device*/) { refuse(); }
void keep_for_stream(const at::Tensor& /*tensor*/) { refuse(); }
bool capturing(at::Device /*device*/) { refuse(); }
void real_fft(const RealFft& /*fft*/, at::Device /*device*/) { refuse(); }
void encode(TensorMap& /*map*/, at::Device /*device*/) { refuse(); }
void compile(const KernelCall& /*call*/, const Device& /*card*/) { refuse(); }
void load(const KernelCall& /*call*/, at::Device /*device*/) { refuse(); }
void launch(const KernelCall& /*call*/, const void* /*argument*/, at::Device /*device*/) {
  refuse();
}

}  // namespace halfwave::gpu

// Banks of short 1-D filters on tensor cores, by the kernel of kernels/bank/kernel.cuh.
#pragma once

#include <optional>

#include "kernels/bank/shape.h"
#include "ops/src/signals/bank.h"

namespace halfwave::signals {

// Nothing if the kernel cannot serve the bank, or another serves it better. With no tensor cores it
// is simulated, and so only where a 16-bit precision is named.
std::optional<BankShape> fused_shape(const Bank& bank);

// `result` is contiguous, and not empty.
void run_fused(const Bank& bank, BankShape shape, const at::Tensor& result);
void simulate_fused(const Bank& bank, BankShape shape, const at::Tensor& result);

// The kernel's arguments, without the tensors.
BankArguments fused_geometry(const Bank& bank);

// The kernel's windows, in complex128: [items, windows, points].
at::Tensor windows_of(const Bank& bank, BankShape shape);

}  // namespace halfwave::signals

// The launches that check a result on a GPU, and that repair it.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/core/repair.h"

namespace halfwave::on_gpu {

// Both write every flag.
void check_blocks(const Check& check, SumFormat format, const Launcher& launch);
void check_filters(const Check& check, SumFormat format, const Launcher& launch);

void choose_stand_ins(const Check& check, int least, bool* wanted, const Launcher& launch);

void sum_flagged(const SumTask& task, const Device& device, const Launcher& launch);

}  // namespace halfwave::on_gpu

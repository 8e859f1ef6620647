// The launches that check a result on a GPU, and that repair it.
#pragma once

#include "kernels/core/kernel_call.h"
#include "kernels/core/repair.h"
#include "kernels/repair/shape.h"

namespace halfwave::on_gpu {

// Both write every flag.
void check_blocks(const Check& check, SumFormat format, const Launcher& launch);
void check_filters(const Check& check, SumFormat format, const Launcher& launch);

void choose_stand_ins(const Check& check, int least, bool* wanted, const Launcher& launch);

struct RepairLaunch {
  RepairShape shape;
  RepairArguments arguments;
};

RepairLaunch repair_launch(const SumTask& task, const Device& device);
void sum_flagged(const SumTask& task, const Device& device, const Launcher& launch);

}  // namespace halfwave::on_gpu

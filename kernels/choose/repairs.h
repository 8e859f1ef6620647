// What a GPU's repairs of ordinary data take.
#pragma once

#include "kernels/core/request.h"

namespace halfwave::on_gpu {

double usual_repair_seconds(const Job& job, Role made);

}  // namespace halfwave::on_gpu

// The plan for one sample at a time, with the trips of its element loops in the lanes.
#pragma once

#include "codegen/cpu/plan.h"

namespace cfopt::codegen {

/// None if the kernel has no such loop.
std::optional<Plan> planElements(const kernel::Kernel& kernel, const VectorUnit& unit, const CpuOptions& options);

}  // namespace cfopt::codegen

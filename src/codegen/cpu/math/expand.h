#pragma once

#include <vector>

#include "kernel/ir.h"

namespace cfopt::codegen {

/// Spells out the operations that x86 has no vector instruction for. Those on integers are left alone unless `varying`
/// marks their result. `convertsI64` tells that the CPU converts between vectors of I64 and of floats.
kernel::Kernel expandMath(const kernel::Kernel& kernel, const std::vector<bool>& varying, bool convertsI64);

/// Whether `side` is one that expandMath made for rare arguments, to take them lane by lane.
bool isRarePath(const kernel::Block& side);

}  // namespace cfopt::codegen

// The block that each Private buffer could be declared in.
#pragma once

#include <vector>

#include "kernel/analysis/definitions.h"

namespace cfopt::kernel {

/// For each buffer, the innermost block known to hold all its accesses and to need nothing from an earlier run of
/// itself. Control flow around that block does not concern the buffer, so its stores need no mask for it.
std::vector<const Block*> findHomes(const Kernel& kernel, const Definitions& definitions);

/// Whether every sample is known to store to every element of `buffer`.
bool isFullyWritten(const Kernel& kernel, const Definitions& definitions, int buffer);

}  // namespace cfopt::kernel

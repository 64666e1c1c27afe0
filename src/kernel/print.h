#pragma once

#include <string>

#include "kernel/ir.h"

namespace cfopt::kernel {

/// The kernel as text. Nothing is left out or rounded, so equal text means an equal kernel.
std::string print(const Kernel& kernel);

}  // namespace cfopt::kernel

#pragma once

#include <string>

#include "codegen/cpu/entry.h"

namespace cfopt::codegen {

/// Adds the function that emitCHeader declares, which runs `entry` on the calling thread, and hides `entry`.
void emitCFunction(llvm::Function& entry, const kernel::Kernel& kernel, const std::string& name);

}  // namespace cfopt::codegen

#pragma once

#include <llvm/IR/Module.h>

#include "codegen/cpu/plan.h"

namespace cfopt::codegen {

/// Adds the function that each thread of a launch runs: an Entry called kEntryName.
llvm::Function* emitEntry(llvm::Module& module, const Plan& plan);

}  // namespace cfopt::codegen

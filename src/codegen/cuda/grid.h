#pragma once

#include <llvm/IR/Module.h>

#include "codegen/cuda/plan.h"

namespace cfopt::codegen {

/// Adds the device function, which shares the samples among the threads of a grid of any size.
llvm::Function* emitDeviceFunction(llvm::Module& module, const DevicePlan& plan, const std::string& name);

}  // namespace cfopt::codegen

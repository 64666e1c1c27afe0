#pragma once

#include <llvm/IR/Module.h>

#include <filesystem>
#include <vector>

namespace cfopt::codegen {

/// Defines the `__nv_` functions that `module` calls, if any. Throws Error if NVIDIA's library cannot be found.
void linkLibdevice(llvm::Module& module, const std::vector<std::filesystem::path>& toolkits);

}  // namespace cfopt::codegen

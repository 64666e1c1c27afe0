#pragma once

#include <filesystem>
#include <vector>

namespace llvm {
class Module;
}  // namespace llvm

namespace cfopt::codegen {

/// Defines the `__nv_` functions that `module` calls, if any. Throws Error if NVIDIA's library cannot be found.
void linkLibdevice(llvm::Module& module, const std::vector<std::filesystem::path>& toolkits);

}  // namespace cfopt::codegen

#pragma once

#include <torch/csrc/jit/api/compilation_unit.h>

namespace cfopt::exported {

/// The class that scripting makes of torch.no_grad, which the passes know by its name. It is added to `unit` once.
c10::ClassTypePtr noGradClass(const std::shared_ptr<torch::jit::CompilationUnit>& unit);

}  // namespace cfopt::exported

// Programs and values on another device than they were made for.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include "support/tree.h"

namespace cfopt {

/// Makes each tensor and each device among the graph's constants that of `device`.
void moveConstants(Graph& graph, c10::Device device);

/// A copy with all its tensors there. It shares its methods with `module`, and their constants move for both.
torch::jit::Module movedModule(const torch::jit::Module& module, c10::Device device);

/// Moves each tensor among the leaves.
IValue movedTo(c10::Device device, const IValue& tree);

}  // namespace cfopt

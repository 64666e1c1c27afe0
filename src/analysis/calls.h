#pragma once

#include <torch/csrc/jit/api/function_impl.h>

#include "support/jit.h"

namespace cfopt {

/// The function that the node calls, if it is a call that can be inlined.
torch::jit::GraphFunction* calleeOf(Node* node);

/// Throws Error if the graph, with its calls inlined, would be past the limits on size and nesting.
void requireWithinLimits(Graph& graph);

}  // namespace cfopt

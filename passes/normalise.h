#pragma once

#include <ATen/core/function.h>

#include "support/jit.h"

namespace cfopt {

enum class Operators : uint8_t { Expand, Keep };

/// A copy of the function's graph, after the pipeline's first passes. It means what the original does, and is what
/// analysis, lowering and kernels all start from. Unless kept, cf:: operators become prim::If, prim::Loop and raises.
GraphPtr normalisedGraph(torch::jit::Function& function, Operators operators = Operators::Expand);

}  // namespace cfopt

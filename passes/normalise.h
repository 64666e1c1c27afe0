#pragma once

#include <ATen/core/function.h>

#include "support/jit.h"

namespace cfopt {

/// A copy of the function's graph, after the pipeline's first passes. It means what the original does, in stock
/// operators with real prim::If and prim::Loop, and is what analysis, lowering and kernels all start from.
GraphPtr normalisedGraph(torch::jit::Function& function);

}  // namespace cfopt

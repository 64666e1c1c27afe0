#pragma once

#include "support/jit.h"

namespace cfopt {

/// For a graph that TorchScript's interpreter is about to run. Given `f(x, result)` just after a loop with that one
/// result, it may run the loop while it loads the operands, and then frees `x` on the first trip. A call between the
/// two prevents that.
void shieldLoops(Graph& graph);

}  // namespace cfopt

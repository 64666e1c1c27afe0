#pragma once

#include "support/jit.h"

namespace cfopt {

/// Inlines every call that has a graph, lowering's helpers included. Throws Error past the limits on size and nesting.
void inlineAllCalls(Graph& graph);

/// Removes unused nodes, results and loop variables, keeping every write.
void removeDeadCode(Graph& graph);

/// Replaces results of Ifs and variables of Loops that are the same on every path. Returns whether it found any.
bool pruneMerges(Graph& graph);

}  // namespace cfopt

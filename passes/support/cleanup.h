#pragma once

#include "support/jit.h"

namespace cfopt {

/// Inlines the code that a stock executor runs, helpers included. Throws Error past the limits on size and nesting.
void inlineAllCalls(Graph& graph, bool dropsDraws = false);

/// Removes unused nodes, results and loop variables, keeping every write and random draw.
void removeDeadCode(Graph& graph);

/// The executor skips most random draws whose result is unused, but not all, and the stream must be the original's.
void dropDrawsAsExecutorWould(Graph& graph);

/// Replaces results of Ifs and variables of Loops that are the same on every path.
void pruneMerges(Graph& graph);

}  // namespace cfopt

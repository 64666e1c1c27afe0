// The one list of passes that the command line, Python, the JIT pass and lint all use.
#pragma once

#include <ATen/core/function.h>

#include <chrono>
#include <map>

#include "cfopt/lower.h"
#include "support/jit.h"

namespace cfopt {

struct LoweredGraph {
  GraphPtr graph;
  std::vector<Remark> remarks;
  bool changed = false;  // If not, the original serves as well.
};

enum class Operators : uint8_t { Expand, Keep };

/// A copy of the function's graph, after the pipeline's first passes. It means what the original does, and is what
/// analysis, lowering and kernels all start from. Unless kept, cf:: operators become prim::If, prim::Loop and raises.
GraphPtr normalisedGraph(torch::jit::Function& function, Operators operators = Operators::Expand);

using PassTimes = std::map<std::string, std::chrono::duration<double>>;

/// A lowered copy of the graph. Adds the time in each pass to `times`, if given. `refine` replaces the graph once no
/// pass is left that adds helpers to the program's own code.
LoweredGraph lowerGraph(Graph& graph, const LowerOptions& options = {}, PassTimes* times = nullptr,
                        const std::function<GraphPtr(const GraphPtr&)>& refine = {});

/// A copy of the function's graph as it was before any lowering, inlined and simplified.
GraphPtr originalGraph(torch::jit::Function& function);

/// Starts the graph with `if wants_original(): original(...)`, which executors skip and passes take for the whole.
/// The callee is a copy in `unit`, which for a method is that of its class. Its name starts with the prefix.
void attachOriginal(Graph& lowered, torch::jit::Function& original, torch::jit::CompilationUnit& unit);
inline const std::string kOriginalPrefix = "_cfopt_original_";

/// The body for a lowered function: lowerGraph with the original attached, or a plain copy if nothing changed.
LoweredGraph lowerFunction(torch::jit::Function& function, torch::jit::CompilationUnit& unit,
                           const LowerOptions& options = {}, PassTimes* times = nullptr);

/// The vmap target, for the runtime's interpreter alone.
LoweredGraph selectGraph(Graph& graph);

/// Only promote-operands, for one operator that is to run under vmap.
void mendForVmap(const GraphPtr& graph);

/// The trace pipeline up to the point where regions would become cf:: operators, with every helper inlined. Each
/// data-dependent If or Loop left has an aten::Bool for a condition, and no effect outside itself but cf::check.
LoweredGraph functionalGraph(Graph& graph, bool hasFixedShapes = false);

/// The function's own graph, not a copy.
Graph& graphOf(torch::jit::Function& function);

}  // namespace cfopt

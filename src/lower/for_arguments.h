// Lowering and export for known shapes, by way of the typed graph.
#pragma once

#include "passes/pipeline.h"
#include "support/tree.h"

namespace cfopt {

/// As lowerFunction, but if `options` has arguments, the result is for those alone and asks for no shape or dtype after
/// it has checked them. A function that has no typed graph is lowered for any, with a remark. A capture whose sizes
/// follow the data is lowered for its own arguments.
LoweredGraph lowerForArguments(torch::jit::Function& function, const std::optional<torch::jit::Module>& module,
                               torch::jit::CompilationUnit& unit, const LowerOptions& options,
                               PassTimes* times = nullptr);

/// The `forward` of a capture, lowered for vmap with each size from data held at its bound; the capture takes arguments
/// of one shape anyway. It has remarks if that fails, and is nothing if the function is another or needs no bounds.
std::optional<LoweredGraph> lowerAtBounds(torch::jit::Function& function, const torch::jit::Module& module,
                                          const LowerOptions& options, PassTimes* times = nullptr);

/// functionalGraph of the typed graph for `arguments`, or else of the function itself.
LoweredGraph functionalGraphFor(torch::jit::Function& function, const std::optional<torch::jit::Module>& module,
                                const std::optional<Stack>& arguments);

/// functionalGraph of the typed graph with each size from data held at its bound. It has no graph if bounds do not
/// help.
LoweredGraph boundedGraphFor(torch::jit::Function& function, const std::optional<torch::jit::Module>& module,
                             const Stack& arguments);

}  // namespace cfopt

// Inlining that remembers who called. libtorch's call stacks skip nodes without results, and the lists that hold a
// submodule.
#pragma once

#include "cfopt/location.h"
#include "support/jit.h"

namespace cfopt::linter {

/// A copy of the graph with its calls inlined. `module` is the path of the module whose method it is.
GraphPtr inlinedWithCallers(Graph& graph, const std::string& module);

/// The path of the submodule that runs a node of such a graph; empty for the top module.
std::string moduleOf(const Node* node);

/// Whether the line is in the installed torch package, which the user cannot edit.
bool isInPyTorch(const Location& location);

/// Whether the node is part of a function that lowering added.
bool isInHelper(const Node* node);

/// Whether the node is the raise that scripting puts in the place of a torch.jit.unused function.
bool standsForUnusedCall(const Node* node);

/// The names that lead from `self` to the value, such as "blocks.0.weight"; nothing if it is no attribute.
std::optional<std::string> attributePath(const Value* value);

std::string childPath(const std::string& parent, const std::string& child);

}  // namespace cfopt::linter

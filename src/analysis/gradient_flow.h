// Along which values of a typed graph a gradient may pass.
#pragma once

#include <unordered_set>

#include "support/jit.h"

namespace cfopt {

/// The operator that gives `value`, be it alone or in a list.
const Node* makerOf(const Value* value);

/// The tensors to which an operator passes the gradient of its `result`.
std::vector<const Value*> gradientSources(const Value* result);

using Nodes = std::vector<const Node*>;

inline Nodes nodesOf(const Block* block) {
  return {block->nodes().begin(), block->nodes().end()};
}

/// The *active* values: those that depend, as autograd sees it, on one of `trained`.
using ActiveValues = std::unordered_set<const Value*>;
ActiveValues findActive(const Nodes& nodes, ActiveValues trained);
/// `isTrained` is by input.
ActiveValues findActive(const Graph& graph, const std::vector<bool>& isTrained);

/// By input: whether autograd would, on some path, save it and need it in a backward pass.
std::vector<bool> findSavedInputs(const Graph& graph, const ActiveValues& active);

/// What a cf::gradient differentiates.
struct Watched {
  /// Throws Refusal unless they are all in its block.
  explicit Watched(const Node* gradient);

  std::vector<const Value*> copies;
  Nodes nodes;  // From the first of those to the cf::gradient, without either.
  ActiveValues active;
};

}  // namespace cfopt

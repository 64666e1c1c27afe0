#pragma once

#include "analysis/aliases.h"
#include "analysis/effects.h"

namespace cfopt {

/// Whether the node always gives a view of its first input, so that running it again gives the same memory.
inline bool isPlainView(Node* node, const Aliases& aliases) {
  if (isControlFlow(node) || node->outputs().size() != 1 || !isTensor(node->output())) return false;
  const auto links = aliases.sources(node->output());
  return links.size() == 1 && links[0].route == Aliases::Route::View && links[0].value == node->input(0) &&
         writtenBy(node).empty();
}

/// Whether the node is the `x[i]` of `x[i].copy_(value)`, and nothing else.
inline bool isStoreTarget(const Node* node) {
  if (node->kind() != aten::select || node->outputs()[0]->uses().size() != 1) return false;
  const torch::jit::Use use = node->outputs()[0]->uses()[0];
  return use.user->kind() == aten::copy_ && use.offset == 0 && !use.user->output()->hasUses();
}

}  // namespace cfopt

#pragma once

#include "analysis/aliases.h"
#include "analysis/effects.h"
#include "passes/support/emitter.h"

namespace cfopt {

/// Whether the node always gives a view of its first input, so that running it again gives the same memory.
inline bool isPlainView(Node* node, const Aliases& aliases) {
  if (isControlFlow(node) || node->outputs().size() != 1 || !isTensor(node->output())) return false;
  const auto links = aliases.sources(node->output());
  return links.size() == 1 && links[0].route == Aliases::Route::View && links[0].value == node->input(0) &&
         writtenBy(node).empty();
}

/// The tensor at the start of the chain of such views that gives `name`.
inline Value* rootOf(Value* name, const Aliases& aliases) {
  return aliases.base(name, [&](Value* view) { return !isPlainView(view->node(), aliases); });
}

/// The same view of `whole` as `name` is of its root.
inline Value* sameViewOf(const Emitter& emit, Value* name, Value* whole, const Aliases& aliases) {
  Node* view = name->node();
  if (!isPlainView(view, aliases)) return whole;
  Value* made = emit.clone(view, {{view->input(0), sameViewOf(emit, view->input(0), whole, aliases)}})->output();
  const auto dtype = whole->type()->expectRef<c10::TensorType>().scalarType();
  return dtype ? made->setType(name->type()->expect<c10::TensorType>()->withScalarType(dtype)) : made;
}

/// Whether the node is the `x[i]` of `x[i].copy_(value)`, and nothing else.
inline bool isStoreTarget(const Node* node) {
  if (node->kind() != aten::select || node->outputs()[0]->uses().size() != 1) return false;
  const torch::jit::Use use = node->outputs()[0]->uses()[0];
  return use.user->kind() == aten::copy_ && use.offset == 0 && !use.user->output()->hasUses();
}

}  // namespace cfopt

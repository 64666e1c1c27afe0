#pragma once

#include "analysis/aliases.h"
#include "analysis/effects.h"
#include "passes/support/emitter.h"
#include "support/symbols.h"

namespace cfopt {

/// The tensor that `view` is always a view of, so that running its node again gives the same memory; or null. The
/// node's operands may have been replaced since `aliases` was made.
inline Value* viewedBy(const Value* view, const Aliases& aliases) {
  const Node* node = view->node();
  const auto links = aliases.sources(view);
  const bool isView = links.size() == 1 && links[0].route == Aliases::Route::View && isTensor(view) &&
                      !isControlFlow(node) && node->kind() != prim::GetAttr;
  return isView && node->outputs().size() == 1 && writtenBy(node).empty() ? links[0].value : nullptr;
}

inline bool isPlainView(const Node* node, const Aliases& aliases) {
  return !node->outputs().empty() && viewedBy(node->outputs()[0], aliases) != nullptr;
}

/// The tensor at the start of the chain of such views that gives `name`.
inline Value* rootOf(Value* name, const Aliases& aliases) {
  return aliases.base(name, [&](Value* view) { return viewedBy(view, aliases) == nullptr; });
}

/// The same view of `whole` as `name` is of its root.
inline Value* sameViewOf(const Emitter& emit, Value* name, Value* whole, const Aliases& aliases) {
  Value* viewed = viewedBy(name, aliases);
  if (viewed == nullptr) return whole;
  Value* made =
      emit.clone(name->node(), {{name->node()->input(0), sameViewOf(emit, viewed, whole, aliases)}})->output();
  const auto dtype = whole->type()->expectRef<c10::TensorType>().scalarType();
  return dtype ? made->setType(name->type()->expect<c10::TensorType>()->withScalarType(dtype)) : made;
}

/// The position of each element of a tensor in a typed graph, as cf::store takes them.
inline Value* emitPositionsOf(const Emitter& emit, const Value* tensor) {
  const auto& type = tensor->type()->expectRef<c10::TensorType>();
  const std::vector<int64_t> sizes = *type.sizes().concrete_sizes();
  return emit.op(cf::positions, {IValue(sizes), IValue(*type.device())})
      ->setType(c10::TensorType::createContiguous(at::kLong, *type.device(), sizes));
}

/// Whether the node is the `x[i]` of `x[i].copy_(value)`, and nothing else.
inline bool isStoreTarget(const Node* node) {
  if (node->kind() != aten::select || node->outputs()[0]->uses().size() != 1) return false;
  const torch::jit::Use use = node->outputs()[0]->uses()[0];
  return use.user->kind() == aten::copy_ && use.offset == 0 && !use.user->output()->hasUses();
}

}  // namespace cfopt

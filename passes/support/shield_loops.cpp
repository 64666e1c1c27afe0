#include "passes/support/shield_loops.h"

#include "passes/support/emitter.h"

namespace cfopt {
namespace {

bool hasOneUse(const Node* node) {
  return node->outputs().size() == 1 && node->output()->uses().size() == 1;
}

/// Whether something that `owner` reads is also an earlier operand in the expression that its result is a part of.
bool followsWhatItReads(Node* owner) {
  const auto isReadInside = [&](const Value* value) {
    return !isConstant(value) &&
           std::ranges::any_of(value->uses(), [&](const auto& use) { return isWithin(use.user, owner); });
  };
  for (const Node* node = owner; hasOneUse(node); node = node->output()->uses()[0].user) {
    const auto [user, position] = node->output()->uses()[0];
    if (std::ranges::any_of(user->inputs().slice(0, position), isReadInside)) return true;
  }
  return false;
}

}  // namespace

void shieldLoops(Graph& graph) {
  std::unordered_set<const Node*> seen;
  for (Node* loop : allNodes(graph.block())) {
    if (loop->kind() != prim::Loop) continue;
    for (Node* owner = loop; owner != nullptr && seen.insert(owner).second;
         owner = owner->owningBlock()->owningNode()) {
      if (followsWhatItReads(owner)) Emitter::after(owner).helper("keep_order", {});
    }
  }
}

}  // namespace cfopt

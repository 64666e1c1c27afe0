// A functional If or Loop writes to copies, and gives them as results, which are stored back after it.
//
//   if c: tail.mul_(3)        ->    y2 = (copy = y.clone(); copy[2:].mul_(3); copy) if c else y
//   (where tail = y[2:])            y.copy_(y2)
//
// The store is a write of the node around it, so the innermost go first.
#include "passes/passes.h"
#include "passes/support/emitter.h"
#include "passes/support/outer_writes.h"
#include "passes/support/views.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// Makes the block work on a copy of `source`, which holds the root's values, and returns the copy.
Value* redirectToCopy(Block* block, const OuterWrite& write, Value* source, const Aliases& aliases) {
  const Emitter emit = Emitter::atStart(block, block->owningNode());
  Value* copy = emit.op(aten::clone, {source});
  for (Value* name : write.names) replaceUsesIn(block, name, sameViewOf(emit, name, copy, aliases));
  return copy;
}

void returnWrites(Node* node, const OuterWrites& writes, const Aliases& aliases) {
  for (Value* parameter : writes.parameters) {
    wrapUses(parameter, [&] { return Emitter::atStart(node->blocks()[0], node).op(aten::clone, {parameter}); });
  }
  for (const OuterWrite& write : writes.tensors) {
    Value* result = nullptr;
    if (node->kind() == prim::If) {
      Value* first = redirectToCopy(node->blocks()[0], write, write.root, aliases);
      result =
          addResult(node, first, redirectToCopy(node->blocks()[1], write, write.root, aliases), write.root->type());
    } else {
      const size_t slot = addCarry(node, write.root, write.root->type());
      setNext(node, slot, redirectToCopy(node->blocks()[0], write, carryOf(node, slot).parameter, aliases));
      result = node->output(slot);
    }
    Emitter::after(node).helper("store_back", {write.root, result});
  }
}

}  // namespace

void writesAsResults(const GraphPtr& graph, PassContext& /*context*/) {
  std::vector<std::vector<Node*>> levels;
  for (Node* node : allNodes(graph->block())) {
    if (!node->hasAttribute(cf::functional)) continue;
    const auto level = std::ranges::find_if(levels, [&](const auto& outer) { return !isWithin(node, outer.back()); });
    (level == levels.end() ? levels.emplace_back() : *level).push_back(node);
  }
  for (const std::vector<Node*>& level : levels | std::views::reverse) {
    const Aliases aliases(*graph);
    for (Node* node : level) returnWrites(node, findOuterWrites(node, aliases).value(), aliases);
  }
}

}  // namespace cfopt

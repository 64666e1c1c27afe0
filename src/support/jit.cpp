#include "support/jit.h"

#include <algorithm>

namespace cfopt {
namespace {

void collectNodes(Block* block, std::vector<Node*>& nodes) {
  for (Node* node : block->nodes()) {
    nodes.push_back(node);
    for (Block* inner : node->blocks()) collectNodes(inner, nodes);
  }
}

}  // namespace

std::vector<Node*> allNodes(Block* block) {
  std::vector<Node*> nodes;
  collectNodes(block, nodes);
  return nodes;
}

bool isInside(const Node* node, const Block* block) {
  for (; node != nullptr; node = node->owningBlock()->owningNode()) {
    if (node->owningBlock() == block) return true;
  }
  return false;
}

std::vector<Node*> innerNodes(Node* owner) {
  std::vector<Node*> nodes;
  for (Block* block : owner->blocks()) {
    collectNodes(block, nodes);
    nodes.push_back(block->return_node());
  }
  return nodes;
}

bool isWithin(const Node* node, const Node* owner) {
  return std::ranges::any_of(owner->blocks(), [&](const Block* block) { return isInside(node, block); });
}

std::vector<Value*> capturedBy(Node* node) {
  std::vector<Value*> captured;
  std::unordered_set<const Value*> seen;
  const std::function<void(Node*)> visit = [&](Node* user) {
    for (Value* input : user->inputs()) {
      if (seen.insert(input).second) captured.push_back(input);
    }
    for (Block* block : user->blocks()) {
      seen.insert(block->inputs().begin(), block->inputs().end());
      for (Node* inner : block->nodes()) visit(inner);
      visit(block->return_node());
    }
    seen.insert(user->outputs().begin(), user->outputs().end());
  };
  visit(node);
  return captured;
}

const Node* raiseIn(const Block* block) {
  for (const Node* node : block->nodes()) {
    if (node->kind() == prim::RaiseException) return node;
  }
  return nullptr;
}

Carry carryOf(Node* loop, size_t slot) {
  Block* body = loop->blocks()[0];
  return {loop->input(slot + 2), body->inputs()[slot + 1], body->outputs()[slot + 1], loop->output(slot)};
}

std::optional<Carry> carryAt(const Value* value) {
  Node* node = const_cast<Node*>(value->node());
  if (node->kind() == prim::Loop) return carryOf(node, value->offset());
  Node* owner = node->kind() == prim::Param && value->offset() > 0 ? node->owningBlock()->owningNode() : nullptr;
  if (owner == nullptr || owner->kind() != prim::Loop) return std::nullopt;
  return carryOf(owner, value->offset() - 1);
}

std::vector<Value*> choicesOf(const Value* value) {
  if (const auto carry = carryAt(value)) return {carry->initial, carry->next};
  if (value->node()->kind() != prim::If) return {};
  return c10::fmap(value->node()->blocks(),
                   [&](const Block* side) { return const_cast<Value*>(side->outputs()[value->offset()]); });
}

std::vector<Value*> conditionsOf(const Node* node) {
  if (node->kind() == prim::If) return {node->input(0)};
  if (node->kind() != prim::Loop) return {};
  return {node->input(1), node->blocks()[0]->return_node()->input(0), node->input(0)};
}

bool isPythonNumber(const Value* value) {
  using enum c10::TypeKind;
  const auto kind = value->type()->kind();
  return kind == IntType || kind == SymIntType || kind == FloatType || kind == BoolType || kind == NumberType;
}

}  // namespace cfopt

#include "support/jit.h"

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

bool isPythonNumber(const Value* value) {
  using enum c10::TypeKind;
  const auto kind = value->type()->kind();
  return kind == IntType || kind == SymIntType || kind == FloatType || kind == BoolType || kind == NumberType;
}

}  // namespace cfopt

#include "analysis/effects.h"
#include "passes/typed/typed.h"
#include "support/location.h"

namespace cfopt {
namespace {

bool isTyped(const Value* value) {
  const Node* node = value->node();
  if (const auto tensor = value->type()->cast<c10::TensorType>()) return tensor->isComplete();
  if (!value->type()->cast<c10::ListType>())
    return isPythonNumber(value) || value->type()->containedTypes().empty() || isConstant(value) ||
           value->type()->cast<c10::ClassType>();
  return std::ranges::all_of(value->uses(), [&](const torch::jit::Use& use) {
    if (!isConstant(value) && node->kind() != prim::ListConstruct) return use.user->kind() == prim::ListUnpack;
    return use.user->kind() == prim::ListConstruct || use.user->maybeSchema() != nullptr;
  });
}

const char* faultOf(const Node* node, bool keepsWrites) {
  if (keepsWrites && handlesNoGradContext(node)) return nullptr;
  const auto isResult = [](const Value* value) {
    return std::ranges::all_of(value->uses(),
                               [](const torch::jit::Use& use) { return use.user->maybeSchema() == nullptr; });
  };
  for (const Value* output : node->outputs()) {
    // For PyTorch, the results are put back into their containers, and may be absent there.
    const bool isContainer =
        !output->type()->containedTypes().empty() && node->maybeSchema() == nullptr && node->blocks().empty();
    if (!isTyped(output) && !(keepsWrites && (isContainer || isAbsent(output)) && isResult(output)))
      return "a result has no complete type";
  }
  if (!keepsWrites && !writtenBy(node).empty()) return "it writes in place";
  if (!keepsWrites && node->kind() == prim::Uninitialized) return "a value is absent";
  if (node->kind() == prim::GetAttr || node->kind() == prim::CallFunction || node->kind() == prim::CallMethod)
    return "it is not inlined";
  return nullptr;
}

void verifyBlock(Block* block, bool keepsWrites, bool hasLines) {
  if (keepsWrites && raiseIn(block) != nullptr) return;
  if (!std::ranges::all_of(block->inputs(), isTyped))
    throw std::logic_error("a parameter of a typed graph has no complete type");
  for (Node* node : block->nodes()) {
    const bool lacksLine = hasLines && node->maybeSchema() != nullptr && !node->sourceRange().source();
    if (const char* fault = lacksLine ? "it has no source line" : faultOf(node, keepsWrites))
      throw std::logic_error(c10::str("not a typed graph, since ", fault, ": ", *node));
    for (Block* inner : node->blocks()) verifyBlock(inner, keepsWrites, hasLines);
  }
}

}  // namespace

void verifyTyped(Graph& graph, bool keepsWrites) {
  const auto hasLine = [](const Node* node) { return !node->inputs().empty() && locateExactly(node).line > 0; };
  verifyBlock(graph.block(), keepsWrites, std::ranges::any_of(allNodes(graph.block()), hasLine));
}

}  // namespace cfopt

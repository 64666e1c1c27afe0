// Writes a raise as a cf::check that fails, whose message takes its numbers from tensors.
//
//   raise ValueError(f"bad count {n}")   ->   cf::check(False, "bad count {}", [tensor(n)], "builtins.ValueError")
//
// The message can then name a failing sample's own number under vmap. For a tracer, which must record the raise
// rather than run it, every raise under a data-dependent condition is written so.
#include <torch/csrc/jit/ir/constants.h>

#include "analysis/dependence.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// `text` with "{}" for each data-dependent number in it, which is added to `numbers`.
Value* withPlaceholders(const Emitter& emit, Value* text, const Dependence& dependence, std::vector<Value*>& numbers) {
  if (!dependence.follows(text)) return text;
  if (isPythonNumber(text)) {
    numbers.push_back(emit.op(prim::NumToTensor, {text}));
    return emit.constant("{}");
  }
  Node* node = text->node();
  const bool buildsText = node->kind() == aten::format || node->kind() == aten::str || node->kind() == aten::add;
  if (!buildsText || !text->type()->cast<c10::StringType>()) return text;
  std::vector<Value*> pieces;
  for (Value* input : node->inputs()) pieces.push_back(withPlaceholders(emit, input, dependence, numbers));
  return emit.insert(emit.graph().create(node->kind(), pieces))->output()->setType(text->type());
}

bool isUnderDataControl(const Node* node, const Dependence& dependence) {
  while ((node = node->owningBlock()->owningNode()) != nullptr) {
    if (dependence.controlFollows(node)) return true;
  }
  return false;
}

}  // namespace

void raisesAsChecks(const GraphPtr& graph, PassContext& context) {
  const Dependence dependence(*graph, Aliases(*graph), context.tracing());
  for (Node* node : allNodes(graph->block())) {
    if (node->kind() != prim::RaiseException) continue;
    const Emitter emit = Emitter::before(node);
    std::vector<Value*> numbers;
    Value* message = withPlaceholders(emit, node->input(0), dependence, numbers);
    if (numbers.empty() && !(context.tracing() && isUnderDataControl(node, dependence))) continue;
    const auto kind = node->inputs().size() > 1 ? torch::jit::toIValue(node->input(1)) : std::nullopt;
    emit.op(cf::check, {emit.helper("never", {}), message, emit.list(c10::TensorType::get(), numbers),
                        kind && kind->isString() ? kind->toStringRef() : "RuntimeError"});
    node->destroy();
  }
  removeDeadCode(*graph);
}

}  // namespace cfopt

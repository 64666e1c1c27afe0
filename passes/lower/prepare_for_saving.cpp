// Rewrites what would go wrong once the graph is saved and loaded.
//
//   1e10              ->   float(10000000000)
//   torch.zeros(3)    ->   torch.zeros(3, pin_memory=<False, known only at run time>)      for a tracer
//
// A whole float from 1e10 up to 1e17 is printed, and so loaded, as an int. And the executor of a loaded model folds
// factories into constants on the first call, and compares them by value, which a tracer refuses.
#include <torch/csrc/jit/ir/constants.h>

#include <cmath>

#include "operators/operators.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"
#include "passes/support/shield_loops.h"

namespace cfopt {
namespace {

void spellOutLargeFloat(Node* node) {
  if (node->kind() != prim::Constant || !node->output()->type()->cast<c10::FloatType>()) return;
  const double value = node->f(attr::value);
  if (std::abs(value) < 1e10 || std::abs(value) >= 1e17 || value != std::trunc(value)) return;
  node->output()->replaceAllUsesWith(Emitter::before(node).op(aten::Float, {static_cast<int64_t>(value)}));
}

bool isFoldableFactory(const Node* node) {
  const Value* pinMemory = argumentNamed(node, "pin_memory");
  return pinMemory != nullptr && std::ranges::none_of(node->inputs(), isTensor) &&
         (pinMemory->mustBeNone() || torch::jit::constant_as<bool>(pinMemory) == false);
}

}  // namespace

void prepareForSaving(const GraphPtr& graph, PassContext& context) {
  Value* unfoldable = nullptr;
  for (Node* node : allNodes(graph->block())) {
    spellOutLargeFloat(node);
    if (!context.tracing() || !isFoldableFactory(node)) continue;
    if (unfoldable == nullptr) unfoldable = Emitter::atStart(graph->block(), node).helper("unfoldable_false", {});
    node->replaceInput(*node->schema().argumentIndexWithName("pin_memory"), unfoldable);
  }
  removeDeadCode(*graph);
  shieldLoops(*graph);
}

}  // namespace cfopt

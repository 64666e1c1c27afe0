// Writes each cf::check in stock operators.
//
//   cf::check(ok, message, values, kind)    ->    if any(~ok): raise kind(message.format(*a failing lane's values))
#include "passes/passes.h"
#include "passes/support/emitter.h"
#include "support/symbols.h"

namespace cfopt {

void checksAsRaises(const GraphPtr& graph, PassContext& /*context*/) {
  for (Node* node : allNodes(graph->block())) {
    if (node->kind() != cf::check) continue;
    Emitter::before(node).helper("check", Emitter::inputsOf(node));
    node->destroy();
  }
}

}  // namespace cfopt

// Rewrites what libtorch would save wrongly.
//
//   1e10    ->    float(10000000000)       A whole float from 1e10 up to 1e17 is printed, and so loaded, as an int.
#include <cmath>

#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"

namespace cfopt {

void prepareForSaving(const GraphPtr& graph, PassContext& /*context*/) {
  for (Node* node : allNodes(graph->block())) {
    if (node->kind() != prim::Constant || !node->output()->type()->cast<c10::FloatType>()) continue;
    const double value = node->f(attr::value);
    if (std::abs(value) < 1e10 || std::abs(value) >= 1e17 || value != std::trunc(value)) continue;
    node->output()->replaceAllUsesWith(Emitter::before(node).op(aten::Float, {static_cast<int64_t>(value)}));
  }
  removeDeadCode(*graph);
}

}  // namespace cfopt

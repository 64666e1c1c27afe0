// Gives a use to each random draw that the original makes and that lowering has left without one.
//
//   torch.rand(3)      ->     keep(torch.rand(3))
//
// The executor would skip the draw, and every later number would differ.
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {

void keepUnusedDraws(const GraphPtr& graph, PassContext& /*context*/) {
  for (Node* node : allNodes(graph->block())) {
    if (effectOf(node) != Effect::Random || node->hasUses() || node->outputs().empty()) continue;
    if (isTensor(node->outputs()[0])) Emitter::after(node).helper("keep", {node->outputs()[0]});
  }
}

}  // namespace cfopt

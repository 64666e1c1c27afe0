// When one side of a data-dependent branch always raises, the other is simply the code that follows.
//
//   if c: raise E          ->    if c: raise E
//   else: n = x.size(0)          n = x.size(0)
//
// What the other side computes then needs no mask and no merge.
#include "analysis/dependence.h"
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"

namespace cfopt {

void hoistPastRaises(const GraphPtr& graph, PassContext& /*context*/) {
  const Dependence dependence(*graph, Aliases(*graph));
  for (Node* node : allNodes(graph->block())) {
    if (node->kind() != prim::If || !dependence.controlFollows(node)) continue;
    const bool firstRaises = alwaysRaises(node->blocks()[0]);
    if (firstRaises == alwaysRaises(node->blocks()[1])) continue;
    Block* survivor = node->blocks()[firstRaises ? 1 : 0];
    moveNodes(survivor, node->next());
    for (size_t slot = node->outputs().size(); slot-- > 0;) {
      node->output(slot)->replaceAllUsesWith(survivor->outputs()[slot]);
      eraseSlot(node, slot);
    }
  }
  removeDeadCode(*graph);
}

}  // namespace cfopt

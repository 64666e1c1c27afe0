// An exported loop carries only tensors, so the numbers that a data-dependent loop carries become data themselves.
//
//   while x[i] > 0:          `i` will be a tensor, and y[i] a copy. Every analysis must know that from the start, so
//       y[i] += 1            that the write is stored back, or the loop refused.
//       i += 1
#include "passes/passes.h"
#include "support/symbols.h"

namespace cfopt {

void countersAsData(const GraphPtr& graph, PassContext& /*context*/) {
  for (Node* node : allNodes(graph->block())) {
    if (node->kind() == prim::Loop) node->i_(cf::carriesTensors, 1);
  }
}

}  // namespace cfopt

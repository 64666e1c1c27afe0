// Removes the merges and names that say nothing, so that later passes see real choices only.
//
//   y = x.add_(1); use(y)          ->   x.add_(1); use(x)
//   flag = True if c else False    ->   flag = c
//   x = x if c else x              ->   x
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/shape_analysis.h>

#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"

namespace cfopt {
namespace {

void forwardInPlaceResults(Graph& graph) {
  for (Node* node : allNodes(graph.block())) {
    const std::vector<Value*> written = writtenBy(node);
    if (written.size() != 1 || node->outputs().size() != 1) continue;
    const c10::AliasInfo* result = node->schema().returns()[0].alias_info();
    if (result != nullptr && result->isWrite() && *written[0]->type() == *node->output()->type()) {
      node->output()->replaceAllUsesWith(written[0]);
    }
  }
}

}  // namespace

void simplify(const GraphPtr& graph, PassContext& /*context*/) {
  GraphPtr shared = graph;
  torch::jit::EraseShapeInformation(shared);  // A traced graph carries the sizes of its sample.
  torch::jit::ConstantPropagationImmutableTypes(shared);
  forwardInPlaceResults(*graph);
  while (pruneMerges(*graph)) {
  }
  removeDeadCode(*graph);
}

}  // namespace cfopt

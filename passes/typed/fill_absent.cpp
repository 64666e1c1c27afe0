// Gives a value to each path that has none.
//
//   y = f(x) if c else <absent>     ->     y = f(x) if c else zeros(the shape of f(x))
#include "passes/support/emitter.h"
#include "passes/typed/typed.h"

namespace cfopt {

void fillAbsent(Graph& graph, Value* neighbour) {
  for (Node* node : allNodes(graph.block())) {
    const auto type = node->kind() == prim::Uninitialized ? node->output()->type()->cast<c10::TensorType>() : nullptr;
    if (!type || !type->isComplete()) continue;
    const Emitter emit = Emitter::before(node);
    const std::vector<int64_t> sizes = *type->sizes().concrete_sizes();
    Value* device = neighbour != nullptr ? emit.op(prim::device, {neighbour}) : emit.constant(*type->device());
    Value* zeros = emit.op(aten::zeros, {IValue(sizes)}, {{"dtype", IValue(*type->scalarType())}, {"device", device}});
    node->output()->replaceAllUsesWith(zeros->setType(type->contiguous()));
    node->destroy();
  }
}

}  // namespace cfopt

//   y = f(x) if c else <absent>     ->     y = f(x) if c else zeros(the shape of f(x))
#include "passes/support/emitter.h"
#include "passes/typed/typed.h"

namespace cfopt {

void fillAbsent(Graph& graph) {
  for (Node* node : allNodes(graph.block())) {
    const auto type = node->kind() == prim::Uninitialized ? node->output()->type()->cast<c10::TensorType>() : nullptr;
    if (!type || !type->isComplete()) continue;
    const std::vector<int64_t> sizes = *type->sizes().concrete_sizes();
    Value* zeros = Emitter::before(node).op(
        aten::zeros, {IValue(sizes)}, {{"dtype", IValue(*type->scalarType())}, {"device", IValue(*type->device())}});
    node->output()->replaceAllUsesWith(
        zeros->setType(c10::TensorType::createContiguous(*type->scalarType(), *type->device(), sizes)));
    node->destroy();
  }
}

}  // namespace cfopt

#include "support/devices.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>

namespace cfopt {

void moveConstants(Graph& graph, c10::Device device) {
  const auto isPlaced = [](const IValue& leaf) { return leaf.isTensor() || leaf.isDevice(); };
  for (Node* node : allNodes(graph.block())) {
    const auto constant = node->kind() == prim::Constant ? torch::jit::toIValue(node->output()) : std::nullopt;
    if (!constant || !anyLeaf(*constant, isPlaced)) continue;
    const WithInsertPoint before(node);
    Value* moved = graph.insertConstant(constant->isDevice() ? IValue(device) : movedTo(device, *constant));
    moved->node()->copyMetadata(node);
    node->output()->replaceAllUsesWith(moved);
    node->destroy();
  }
}

torch::jit::Module movedModule(const torch::jit::Module& module, c10::Device device) {
  for (torch::jit::Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    if (auto* scripted = torch::jit::tryToGraphFunction(*function)) moveConstants(*scripted->graph(), device);
  }
  return module.deepcopy(device);
}

IValue movedTo(c10::Device device, const IValue& tree) {
  return mapLeaves(tree,
                   [&](const IValue& leaf) { return leaf.isTensor() ? IValue(leaf.toTensor().to(device)) : leaf; });
}

}  // namespace cfopt

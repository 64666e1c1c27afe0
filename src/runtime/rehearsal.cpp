#include "runtime/rehearsal.h"

#include <torch/csrc/jit/runtime/jit_exception.h>

#include "analysis/effects.h"
#include "runtime/interpreter.h"
#include "specialise/signature.h"
#include "support/devices.h"

namespace cfopt {
namespace {

/// What the program is told about its tensors, so that it takes the same path as on the GPU.
std::optional<IValue> answerAsOnGpu(const Node* node) {
  if (node->kind() == Symbol::prim("is_cuda")) return true;
  if (node->kind() == Symbol::prim("is_cpu")) return false;
  if (node->kind() == Symbol::prim("type")) return "cuda";
  return std::nullopt;
}

GraphPtr graphForCpu(Graph& original) {
  GraphPtr graph = original.copy();
  moveConstants(*graph, at::kCPU);
  for (Node* node : allNodes(graph->block())) {
    const WithInsertPoint before(node);
    if (const auto answer = answerAsOnGpu(node)) node->output()->replaceAllUsesWith(graph->insertConstant(*answer));
    if (node->kind() != Symbol::aten("cuda")) continue;
    node->output()->replaceAllUsesWith(node->input());
    node->destroy();
  }
  return graph;
}

void keepWrites(const IValue::HashIdentityIValueMap& copies) {
  const at::NoGradGuard unrecorded;
  for (const auto& [original, copy] : copies) {
    if (!original.isTensor() || !isPlainMemory(original.toTensor())) continue;
    const at::Tensor &before = original.toTensor(), &after = copy.toTensor();
    if (!after.allclose(before.cpu(), 0, 0, /*equal_nan=*/true)) before.copy_(after);
  }
}

}  // namespace

void rehearseOnCpu(Graph& graph, const std::string& name, const Stack& arguments) {
  const auto isElsewhere = [](const IValue& leaf) { return leaf.isTensor() && leaf.toTensor().is_cuda(); };
  const auto isForeign = [](const Node* node) { return effectOf(node) == Effect::Unknown && !isEndOfGradient(node); };
  // What is not known here may run on a GPU alone, or have effects.
  if (std::ranges::none_of(leavesOf(arguments), isElsewhere) || std::ranges::any_of(allNodes(graph.block()), isForeign))
    return;
  IValue::HashIdentityIValueMap copies;
  const auto onCpu = [&](const IValue& leaf) -> IValue {
    if (leaf.isGenerator()) return {};
    if (leaf.isDevice()) return c10::Device(at::kCPU);
    if (!leaf.isTensor()) return leaf.deepcopy(copies, at::kCPU);
    return copies.emplace(leaf, leaf.toTensor().to(at::kCPU, leaf.toTensor().scalar_type(), false, /*copy=*/true))
        .first->second;
  };
  try {
    Interpreter(*graphForCpu(graph), name).run(c10::fmap(arguments, [&](auto& tree) {
      return mapLeaves(tree, onCpu);
    }));
  } catch (const torch::jit::JITException&) {
    return;
  } catch (const std::exception&) {
    keepWrites(copies);
    throw;
  }
}

}  // namespace cfopt

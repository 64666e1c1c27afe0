// Casts the operands of the operators whose batching rules promote wrongly.
//
//   torch.where(c, x, s)      ->     torch.where(c, *promoted([x, s]))
//
// For one sample, a 0-d float64 `s` yields to a float32 vector `x`. These rules count the batch as a dimension of `s`.
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

/// Nothing unless the node is such an operator, and it is known which of its operands are tensors.
std::vector<size_t> promotedInputs(const Node* node) {
  static const std::unordered_map<Symbol, size_t> firstOperand = {
      {aten::where, 1}, {aten::clamp, 0}, {aten::clip, 0}, {aten::addcmul, 0}, {aten::addcdiv, 0}};
  constexpr size_t kEnd = 3;
  const auto first = firstOperand.find(node->kind());
  if (first == firstOperand.end() || node->inputs().size() < kEnd) return {};
  std::vector<size_t> inputs;
  for (size_t i = first->second; i < kEnd; ++i) {
    if (isTensor(node->input(i))) {
      inputs.push_back(i);
    } else if (!node->input(i)->mustBeNone()) {
      return {};
    }
  }
  return inputs;
}

}  // namespace

void promoteOperands(const GraphPtr& graph, PassContext& /*context*/) {
  for (Node* node : allNodes(graph->block())) {
    const std::vector<size_t> inputs = promotedInputs(node);
    if (inputs.size() < 2) continue;
    const Emitter emit = Emitter::before(node);
    Value* operands = emit.list(c10::TensorType::get(), c10::fmap(inputs, [&](size_t i) { return node->input(i); }));
    const std::vector<Value*> promoted = emit.unpack(emit.helper("promoted", {operands}), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) node->replaceInput(inputs[i], promoted[i]);
  }
}

}  // namespace cfopt

// Mends the operators whose batching rules give a sample another dtype, shape or value than it gets alone.
//
//   torch.where(c, x, s)      ->     torch.where(c, *promoted([x, s]))
//   torch.roll(x, 1)          ->     batchable_roll(x, 1)
//
// For one sample, a 0-d float64 `s` yields to a float32 vector `x`. These rules count the batch as a dimension of `s`.
#include <torch/csrc/jit/ir/constants.h>

#include "analysis/effects.h"
#include "operators/operators.h"
#include "passes/helpers/helpers.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

bool promote(Node* node) {
  std::vector<size_t> inputs;
  for (size_t i = node->kind() == aten::where ? 1 : 0; i < std::min<size_t>(node->inputs().size(), 3); ++i) {
    if (node->input(i)->type()->kind() == c10::TypeKind::OptionalType) return false;  // It may be one, or not.
    if (isTensor(node->input(i))) inputs.push_back(i);
  }
  if (inputs.size() < 2) return false;
  const Emitter emit = Emitter::before(node);
  Value* operands = emit.list(c10::TensorType::get(), c10::fmap(inputs, [&](size_t i) { return node->input(i); }));
  const std::vector<Value*> promoted = emit.unpack(emit.helper("promoted", {operands}), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) node->replaceInput(inputs[i], promoted[i]);
  return true;
}

/// Only for the overload that the helper matches, and for a reduction only if it may keep its dimensions.
bool callHelper(Node* node, const std::string& helper) {
  const auto& wanted = findHelper(helper).function->getSchema().arguments();
  const auto operands = node->inputs().slice(0, std::min(wanted.size(), node->inputs().size()));
  const auto fits = [](const Value* input, const c10::Argument& as) { return input->type()->isSubtypeOf(*as.type()); };
  Value* keepsDim = argumentNamed(node, "keepdim");
  if (!std::ranges::equal(operands, wanted, fits) || argumentNamed(node, "out") != nullptr ||
      (keepsDim != nullptr && torch::jit::constant_as<bool>(keepsDim) == false))
    return false;
  const Emitter emit = Emitter::before(node);
  Value* result = emit.helper(helper, std::vector<Emitter::Argument>(operands.begin(), operands.end()));
  if (isTensor(result)) node->output()->replaceAllUsesWith(result);
  for (Value* part : isTensor(result) ? std::vector<Value*>() : emit.unpack(result))
    node->replaceInput(part->offset(), part);
  return true;
}

}  // namespace

void promoteOperands(const GraphPtr& graph, PassContext& context) {
  for (Node* node : allNodes(graph->block())) {
    const std::string name = node->kind().is_aten() ? node->kind().toUnqualString() : "";
    if (has(node, kMisbatchesScalars) && writtenBy(node).empty()) context.changed |= promote(node);
    if (!name.empty() && hasHelper("batchable_" + name)) context.changed |= callHelper(node, "batchable_" + name);
  }
}

}  // namespace cfopt

// Mends the operators whose batching rules give a sample another dtype, shape or value than it gets alone.
//
//   torch.where(c, x, s)      ->     torch.where(c, *promoted([x, s]))
//   torch.roll(x, 1)          ->     batchable_roll(x, 1)
//
// For one sample, a 0-d float64 `s` yields to a float32 vector `x`. These rules count the batch as a dimension of `s`.
#include <torch/csrc/jit/ir/constants.h>

#include <set>

#include "operators/operators.h"
#include "passes/helpers/helpers.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

// What each needs: its tensor operands promoted together, or the helper `batchable_NAME` in its place.
const std::set<std::string_view> kPromoted = {"where", "clamp", "clip", "addcmul", "addcdiv", "addr"};
const std::set<std::string_view> kReplaced = {"lerp",         "linear", "roll",  "index_fill",
                                              "index_select", "argmax", "argmin"};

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

/// Only the overload that the helper matches, and a reduction only if it may keep its dimensions.
bool replaceByHelper(Node* node, const std::string& helper) {
  const auto fits = [](const Value* input, const c10::Argument& wanted) {
    return input->type()->isSubtypeOf(*wanted.type());
  };
  if (!std::ranges::equal(node->inputs(), findHelper(helper).function->getSchema().arguments(), fits)) return false;
  Value* keepsDim = argumentNamed(node, "keepdim");
  if (keepsDim != nullptr && torch::jit::constant_as<bool>(keepsDim) == false) return false;
  node->output()->replaceAllUsesWith(Emitter::before(node).helper(helper, Emitter::inputsOf(node)));
  node->destroy();
  return true;
}

}  // namespace

void promoteOperands(const GraphPtr& graph, PassContext& context) {
  for (Node* node : allNodes(graph->block())) {
    const std::string name = node->kind().is_aten() ? node->kind().toUnqualString() : "";
    if (kPromoted.contains(name)) context.changed |= promote(node);
    if (kReplaced.contains(name)) context.changed |= replaceByHelper(node, "batchable_" + name);
  }
}

}  // namespace cfopt

// Mends the operators whose batching rules give a sample another dtype, shape or value than it gets alone.
//
//   torch.where(c, x, s)      ->     torch.where(c, *promoted([x, s]))
//   torch.roll(x, 1)          ->     batchable_roll(x, 1)
//
// For one sample, a 0-d float64 `s` yields to a float32 vector `x`. These rules count the batch as a dimension of `s`.
#include <torch/csrc/jit/ir/constants.h>

#include "operators/operators.h"
#include "passes/helpers/helpers.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

/// The arguments to promote together. With none, the helper `batchable_NAME` replaces the overload that it matches.
const std::map<std::string_view, std::vector<std::string_view>> kMends = {{"where", {"self", "other"}},
                                                                          {"clamp", {"self", "min", "max"}},
                                                                          {"clip", {"self", "min", "max"}},
                                                                          {"addcmul", {"self", "tensor1", "tensor2"}},
                                                                          {"addcdiv", {"self", "tensor1", "tensor2"}},
                                                                          {"addr", {"self", "vec1", "vec2"}},
                                                                          {"lerp", {}},
                                                                          {"linear", {}},
                                                                          {"roll", {}},
                                                                          {"index_fill", {}},
                                                                          {"index_select", {}},
                                                                          {"argmax", {}},
                                                                          {"argmin", {}}};

/// Does nothing unless it is known which of the arguments are tensors.
bool promote(Node* node, const std::vector<std::string_view>& names) {
  std::vector<Value*> operands = c10::fmap(names, [&](std::string_view name) { return argumentNamed(node, name); });
  std::erase_if(operands, [](const Value* operand) { return operand == nullptr || operand->mustBeNone(); });
  if (operands.size() < 2 || !std::ranges::all_of(operands, isTensor)) return false;
  const Emitter emit = Emitter::before(node);
  const auto promoted =
      emit.unpack(emit.helper("promoted", {emit.list(c10::TensorType::get(), operands)}), operands.size());
  for (size_t next = 0; std::string_view name : names) {
    const auto index = node->schema().argumentIndexWithName(name);
    if (index && isTensor(node->input(*index))) node->replaceInput(*index, promoted[next++]);
  }
  return true;
}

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
    const auto row = node->kind().is_aten() ? kMends.find(node->kind().toUnqualString()) : kMends.end();
    if (row == kMends.end()) continue;
    const auto& [name, operands] = *row;
    context.changed |=
        operands.empty() ? replaceByHelper(node, "batchable_" + std::string(name)) : promote(node, operands);
  }
}

}  // namespace cfopt

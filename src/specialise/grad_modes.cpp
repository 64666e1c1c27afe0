// The grad mode is known now, so a typed graph has none: what runs under no_grad gets detached operands instead.
#include <c10/util/ScopeExit.h>

#include "operators/operators.h"
#include "specialise/evaluator.h"

namespace cfopt {
namespace {

struct NoGradContext {
  bool wasEnabled = false;
};

bool mayHaveHistory(const IValue& leaf) {
  const Variable* tensor = tensorIn(leaf);
  return tensor != nullptr && !at::isIntegralType(tensor->model.toTensor().scalar_type(), /*includeBool=*/true) &&
         tensor->value->node()->kind() != aten::detach;
}

}  // namespace

Stack Evaluator::evaluateNoGradContext(const Node* node, const Stack& inputs) {
  if (isFor(Reader::PyTorch))
    return c10::fmap(keep(node, inputs)->outputs(), [](Value* output) { return box(Variable{output}); });
  if (node->kind() == prim::CreateObject) return {box(NoGradContext())};
  auto* context = unbox<NoGradContext>(inputs[0]);
  if (context == nullptr || (node->hasUses() && node->kind() != prim::Enter))
    throw Refusal("it uses no_grad other than in a plain `with`");
  if (node->kind() == prim::Enter) context->wasEnabled = std::exchange(isGradEnabled_, false);
  if (node->kind() == prim::Exit) isGradEnabled_ = context->wasEnabled;
  return Stack(node->outputs().size());
}

Stack Evaluator::evaluateModeQuery(const Node* node, const Stack& inputs) {
  if (inputs.empty()) return {isGradEnabled_};
  if (const Variable* tensor = tensorIn(inputs[0])) {
    if (tensor->mayRequireGrad || (differentiates_ && mayHaveHistory(inputs[0])))
      throw Refusal("the tensor may require gradients");
    return {pureName(node) == "is_leaf"};
  }
  if (inputs[0].toBool() && !callerRecords_) throw Refusal("it turns gradients on");
  isGradEnabled_ = inputs[0].toBool();
  return {IValue()};
}

IValue Evaluator::keepingHistory(c10::function_ref<IValue()> move) {
  const auto restore = c10::make_scope_exit([&, was = std::exchange(isGradEnabled_, true)] { isGradEnabled_ = was; });
  return move();
}

Stack Evaluator::detachOperands(Node* node, const Stack& inputs) {
  if (!differentiates_ || isGradEnabled_ || has(node, kNoGradient)) return inputs;
  Stack detached = mapLeavesOf(inputs, mayHaveHistory, [&](const IValue& leaf) { return call(aten::detach, {leaf}); });
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (anyLeaf(inputs[i], mayHaveHistory))
      node->replaceInput(i, residue_.valueOf(detached[i], node->input(i)->type()));
  }
  node->moveBefore(residue_.block->return_node());
  return detached;
}

}  // namespace cfopt

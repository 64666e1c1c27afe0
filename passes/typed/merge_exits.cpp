// Makes one variable of a loop's variable and of what it held at a `break`, so that no trip copies the second.
//
//   while ...:                                  while ...:
//       left, old = done(x), x                      left = done(x)
//       x = <absent> if left else f(x)    ->        x = x if left else f(x)
//       if left: break                              if left: break
//   y = old if left else x                      y = x
#include <torch/csrc/jit/ir/constants.h>

#include "passes/support/emitter.h"
#include "passes/typed/typed.h"

namespace cfopt {
namespace {

/// The truth of `value` where `flag` holds, if that decides it.
std::optional<bool> truthGiven(const Value* flag, const Value* value) {
  if (value == flag) return true;
  const Node* node = value->node();
  const auto of = [&](size_t operand) { return truthGiven(flag, node->input(operand)); };
  if (node->kind() == aten::Bool || node->kind() == prim::NumToTensor) return of(0);
  if (node->kind() == aten::logical_not) {
    const auto truth = of(0);
    return truth ? std::optional(!*truth) : std::nullopt;
  }
  return node->kind() == aten::__and__ && (of(0) == false || of(1) == false) ? std::optional(false) : std::nullopt;
}

/// Or the paths without a value would be given zeros that nothing reads.
void eraseUnusedChoices(Block* block) {
  for (Node* node : std::vector(block->nodes().rbegin(), block->nodes().rend())) {
    for (size_t slot = node->outputs().size(); node->kind() == prim::If && slot-- > 0;) {
      if (!node->output(slot)->hasUses()) eraseSlot(node, slot);
    }
    std::ranges::for_each(node->blocks(), eraseUnusedChoices);
    if (node->kind() == prim::Uninitialized && !node->hasUses()) node->destroy();
  }
}

/// One of two values at the end of `block`. If they come from a branch, the choice is made in its sides.
Value* choose(Block* block, Value* flag, Value* ifTrue, Value* ifFalse, const TypePtr& type) {
  if (const auto known = torch::jit::constant_as<bool>(flag)) return *known ? ifTrue : ifFalse;
  if (ifTrue == ifFalse || isAbsent(ifFalse)) return ifTrue;
  if (isAbsent(ifTrue)) return ifFalse;
  for (Node* branch : {flag->node(), ifTrue->node(), ifFalse->node()}) {
    const auto isReady = [&](const Value* value) {
      return value->node() == branch || branch->isDominatedBy(value->node());
    };
    if (branch->kind() != prim::If || branch->owningBlock() != block ||
        (flag->node() != branch && flag != branch->input()) || !isReady(ifTrue) || !isReady(ifFalse)) {
      continue;
    }
    const auto inSide = [&](size_t side) {
      Block* inner = branch->blocks()[side];
      const auto given = [&](Value* value) {
        return value->node() == branch ? inner->outputs()[value->offset()] : value;
      };
      if (flag == branch->input()) return given(side == 0 ? ifTrue : ifFalse);
      return choose(inner, given(flag), given(ifTrue), given(ifFalse), type);
    };
    Value* first = inSide(0);
    return addResult(branch, first, inSide(1), type);
  }
  return Emitter::atEnd(block, block->owningNode()).choose(flag, ifTrue, ifFalse, type);
}

/// Merges the two variables that `result`, of an If, is chosen from, if they are such a pair.
bool tryMerging(Value* result) {
  Node* branch = result->node();
  Node* loop = branch->input()->node();
  const std::vector<Value*> choices = choicesOf(result);
  const auto isOnlyChosen = [&](const Value* choice) {
    return choice->node() == loop && choice->uses().size() == 1 && *choice->type() == *result->type();
  };
  if (loop->kind() != prim::Loop || !isTensor(result) || !std::ranges::all_of(choices, isOnlyChosen)) return false;
  Block* body = loop->blocks()[0];
  const Carry left = carryOf(loop, branch->input()->offset());
  const Carry old = carryOf(loop, choices[0]->offset()), variable = carryOf(loop, choices[1]->offset());
  if (torch::jit::constant_as<bool>(left.initial) != false || truthGiven(left.next, body->outputs()[0]) != false ||
      old.parameter->hasUses()) {
    return false;
  }
  setNext(loop, variable.result->offset(), choose(body, left.next, old.next, variable.next, result->type()));
  result->replaceAllUsesWith(variable.result);
  eraseSlot(branch, result->offset());
  eraseSlot(loop, old.result->offset());
  return true;
}

}  // namespace

void mergeExits(Graph& graph) {
  bool changed = false;
  for (Node* node : allNodes(graph.block())) {
    for (size_t slot = node->outputs().size(); node->kind() == prim::If && slot-- > 0;)
      changed |= tryMerging(node->output(slot));
  }
  if (changed) eraseUnusedChoices(graph.block());
}

}  // namespace cfopt

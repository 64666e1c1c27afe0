// Gives a data-dependent loop a counter of its own, so that one condition decides all its trips.
//
//   for i in range(int(steps)): body(i)    ->    i = 0
//                                                while i < int(steps): body(i); i += 1
#include <torch/csrc/jit/ir/constants.h>

#include "analysis/dependence.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();

/// The `n` of a condition `i < n and ...`, where `i` counts the trips, as TorchScript writes a `for` with a `break`.
Value* limitIn(Value* condition, Node* loop) {
  Node* test = condition->node();
  if (test->kind() == aten::__and__) {
    Value* first = limitIn(test->input(0), loop);
    return first != nullptr ? first : limitIn(test->input(1), loop);
  }
  const auto isOnInts = [](const Node* node, Symbol kind) {
    return node->kind() == kind && std::ranges::all_of(node->inputs(), [](const Value* operand) {
             return operand->type()->kind() == c10::TypeKind::IntType;
           });
  };
  if (!isOnInts(test, aten::lt) || isWithin(test->input(1)->node(), loop)) return nullptr;
  const Node* step = test->input(0)->node();
  if (!isOnInts(step, aten::add) || torch::jit::constant_as<int64_t>(step->input(1)) != 1) return nullptr;
  const auto carry = step->input(0)->node() == loop->blocks()[0]->param_node() ? carryAt(step->input(0)) : std::nullopt;
  const bool counts = carry && carry->next == test->input(0) && torch::jit::constant_as<int64_t>(carry->initial) == 0;
  return counts ? test->input(1) : nullptr;
}

/// For export, the most trips tell how much room a growing list needs.
void stateMostTrips(Node* loop, Value* trips, const Dependence& dependence) {
  if (trips == nullptr || dependence.follows(trips)) return;
  loop->replaceInput(0, Emitter::before(loop).op(prim::max, {trips, 1}));
}

}  // namespace

void loopsAsWhile(const GraphPtr& graph, PassContext& context) {
  const Dependence dependence(*graph, Aliases(*graph), context.tracing());
  for (Node* loop : allNodes(graph->block())) {
    if (loop->kind() != prim::Loop || !dependence.controlFollows(loop)) continue;
    Block* body = loop->blocks()[0];
    Value* trips = loop->input(0);
    if (torch::jit::constant_as<int64_t>(trips) == kUnbounded && !body->inputs()[0]->hasUses()) {
      if (context.forExport) stateMostTrips(loop, limitIn(body->outputs()[0], loop), dependence);
      continue;
    }

    const Emitter before = Emitter::before(loop);
    const Emitter atEnd = Emitter::atEnd(body, loop);
    const auto withinTrips = [&](const Emitter& emit, Value* condition, Value* count) {
      Value* within = emit.op(aten::lt, {count, trips});
      return torch::jit::constant_as<bool>(condition) == true ? within : emit.op(aten::__and__, {within, condition});
    };
    Value* zero = before.constant(0);
    const size_t slot = addCarry(loop, zero, c10::IntType::get());
    Value* counter = carryOf(loop, slot).parameter;
    body->inputs()[0]->replaceAllUsesWith(counter);
    Value* next = atEnd.op(aten::add, {counter, 1});
    setNext(loop, slot, next);
    body->replaceOutput(0, withinTrips(atEnd, body->outputs()[0], next));
    loop->replaceInput(1, withinTrips(before, loop->input(1), zero));
    loop->replaceInput(0, before.constant(kUnbounded));
    if (context.forExport) stateMostTrips(loop, trips, dependence);
  }
}

}  // namespace cfopt

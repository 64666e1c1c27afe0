// Gives a data-dependent loop a counter of its own, so that one condition decides all its trips.
//
//   for i in range(int(steps)): body(i)    ->    i = 0
//                                                while i < int(steps): body(i); i += 1
#include <torch/csrc/jit/ir/constants.h>

#include "analysis/dependence.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {

void loopsAsWhile(const GraphPtr& graph, PassContext& context) {
  constexpr int64_t kUnbounded = std::numeric_limits<int64_t>::max();
  const Dependence dependence(*graph, Aliases(*graph), context.tracing());
  for (Node* loop : allNodes(graph->block())) {
    if (loop->kind() != prim::Loop || !dependence.controlFollows(loop)) continue;
    Block* body = loop->blocks()[0];
    Value* trips = loop->input(0);
    if (torch::jit::constant_as<int64_t>(trips) == kUnbounded && !body->inputs()[0]->hasUses()) continue;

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
    // For export, the count still tells how much room a growing list needs.
    if (!context.forExport || dependence.follows(trips)) loop->replaceInput(0, before.constant(kUnbounded));
  }
}

}  // namespace cfopt

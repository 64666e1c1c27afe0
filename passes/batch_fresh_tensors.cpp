// Gives each sample its own copy of a fresh tensor that data is written into.
//
//   y = torch.zeros(6)      ->    y = batched_like(arguments, torch.zeros(6))
//   y[1] = x                      y[1] = x
//
// Under vmap, torch.zeros gives one tensor for the whole batch, and a write of batched data into it fails.
#include "analysis/dependence.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

Value* withBatchOf(const Emitter& emit, Value* anchor, Value* argument) {
  const TypePtr& type = argument->type();
  if (type->isSubtypeOf(*c10::OptionalType::ofTensor())) return emit.helper("with_batch_of", {anchor, argument});
  if (isTensorList(argument)) return emit.helper("with_batch_of_list", {anchor, argument});
  if (type->cast<c10::DictType>()) return withBatchOf(emit, anchor, emit.op(aten::values, {argument}));
  if (type->cast<c10::TupleType>()) {
    for (Value* element : emit.unpack(argument)) anchor = withBatchOf(emit, anchor, element);
  }
  return anchor;
}

}  // namespace

void batchFreshTensors(const GraphPtr& graph, PassContext& context) {
  const Aliases aliases(*graph);
  const Dependence dependence(*graph, aliases, context.tracing());
  ValueSet targets;
  for (const auto& [node, target] : aliases.tensorWrites()) {
    if (!has(node, kChangesLayout) && dependence.elementsFollow(target)) targets.insert(target);
  }
  const ValueSet written = aliases.upstream(targets);
  const auto isOperand = [](const Value* input) { return holdsTensors(input->type()); };
  Value* anchor = nullptr;
  for (Node* node : allNodes(graph->block())) {
    for (Value* fresh : node->outputs()) {
      if (!written.contains(fresh) || !isTensor(fresh) || !aliases.sources(fresh).empty() ||
          aliases.isExternal(fresh) || node->kind() == prim::GetAttr) {
        continue;
      }
      // Each copy has a cost, so a model without data-dependent control flow gets only those that vmap surely needs.
      if (!context.lifted && (context.tracing() || std::ranges::any_of(node->inputs(), isOperand))) continue;
      context.changed = true;
      if (anchor == nullptr) {
        const Emitter start = Emitter::atStart(graph->block(), node);
        anchor = start.helper("never", {});
        for (Value* argument : graph->inputs()) anchor = withBatchOf(start, anchor, argument);
      }
      wrapUses(fresh, [&] { return Emitter::after(node).helper("batched_like", {anchor, fresh}); });
    }
  }
}

}  // namespace cfopt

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

/// Which arguments each value is computed from, a bit for each. vmap batches the value if it batches one of them.
class Ancestry {
 public:
  explicit Ancestry(Graph& graph) {
    for (Value* input : graph.inputs()) bits_[input] = uint64_t{isTensorArgument(input)} << (input->offset() % 64);
    visit(graph.block());
  }

  /// Whether the write brings in an argument that its target is not computed from.
  bool widens(const Aliases::Write& write) { return (of(write.node->inputs()) & ~bits_[write.target]) != 0; }

 private:
  uint64_t of(at::ArrayRef<Value*> values) {
    uint64_t bits = 0;
    for (Value* value : values) bits |= holdsTensors(value->type()) ? bits_[value] : 0;
    return bits;
  }

  void visit(Block* block) {
    for (Node* node : block->nodes()) {
      uint64_t bits = of(node->inputs());
      for (Block* inner : node->blocks()) {
        for (Value* parameter : inner->inputs()) bits_[parameter] = bits;
        visit(inner);
        bits |= of(inner->outputs());
      }
      for (Value* output : node->outputs()) bits_[output] = bits;
    }
  }

  std::unordered_map<const Value*, uint64_t> bits_;
};

}  // namespace

void batchFreshTensors(const GraphPtr& graph, PassContext& context) {
  const Aliases aliases(*graph);
  const Dependence dependence(*graph, aliases, context.tracing());
  Ancestry ancestry(*graph);
  ValueSet targets, widenedTargets;
  for (const Aliases::Write& write : aliases.tensorWrites()) {
    if (has(write.node, kChangesLayout) || !dependence.elementsFollow(write.target)) continue;
    targets.insert(write.target);
    if (ancestry.widens(write)) widenedTargets.insert(write.target);
  }
  const ValueSet written = aliases.upstream(targets), widened = aliases.upstream(widenedTargets);
  Value* anchor = nullptr;
  for (Node* node : allNodes(graph->block())) {
    for (Value* fresh : node->outputs()) {
      if (!written.contains(fresh) || !isTensor(fresh) || !aliases.sources(fresh).empty() ||
          aliases.isExternal(fresh) || node->kind() == prim::GetAttr) {
        continue;
      }
      // Each copy has a cost, so a model without data-dependent control flow gets only those that vmap may need.
      const bool isNeeded = widened.contains(fresh) || !takesTensors(node);
      if (!context.lifted && (context.tracing() || !isNeeded)) continue;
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

// Gives autograd a copy of each operand that it saves, where the operand may be overwritten later.
//
//   y = x.sin()                   y = saved(x).sin()
//   if c: x[0] = 1         ->     if c: x[0] = 1
//   else: use(y)                  else: use(y)
//
// No sample both writes x and differentiates y, but a batch does, and autograd counts the writes to a tensor as a
// whole.
#include "analysis/aliases.h"
#include "analysis/effects.h"
#include "operators/operators.h"
#include "passes/helpers/helpers.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

const char* copyingHelper(const Value* operand) {
  if (isTensor(operand)) return "saved";
  if (isTensorList(operand)) return "saved_list";
  if (*operand->type() == *c10::OptionalType::ofTensor()) return "saved_optional";
  return *operand->type() == *c10::ListType::ofOptionalTensors() ? "saved_indices" : nullptr;
}

class SavedOperandCopier {
 public:
  explicit SavedOperandCopier(Graph& graph) : aliases_(graph) {
    // A write through .data, which has become a detach by now, is meant to reach what autograd saved.
    const auto isUntracked = [](Value* view) {
      return view->node()->kind() == kPrimData || view->node()->kind() == aten::detach;
    };
    for (const auto& [node, target] : aliases_.tensorWrites()) {
      if (!isUntracked(aliases_.base(target, isUntracked))) targets_.emplace(node, target);
    }
  }

  /// From the end backwards, so that the writes seen so far are those that may follow.
  void visit(Block* block, bool isInLoop) {
    for (Node* node = block->return_node()->prev(); node != block->param_node();) {
      Node* current = std::exchange(node, node->prev());
      const bool isLoop = current->kind() == prim::Loop;
      if (isLoop && !isInLoop) std::ranges::for_each(allNodes(current->blocks()[0]), [&](Node* n) { noteWrites(n); });
      for (Block* inner : current->blocks()) visit(inner, isInLoop || isLoop);
      copyOperands(current);
      noteWrites(current);
    }
  }

 private:
  void noteWrites(const Node* node) {
    const auto isNew = [&](Value* source) { return writtenSources_.insert(source).second; };
    for (auto [write, end] = targets_.equal_range(node); write != end; ++write) {
      for (Value* source : aliases_.upstream({write->second}, nullptr, isNew))
        aliases_.addDownstream(source, overwritten_);
    }
  }

  /// A linear operator saves only what picks the elements: its indices, or its mask.
  static bool isSaved(const Node* node, size_t index) {
    const Value* operand = node->input(index);
    if (std::ranges::count(writtenBy(node), operand) > 0 || isRunningStatistic(node, operand)) return false;
    return !has(node, kLinear) || has(node, kSavesOperands) || std::ranges::count(guardedInputs(node), index) > 0 ||
           operand == argumentNamed(node, "condition") || operand == argumentNamed(node, "mask");
  }

  void copyOperands(Node* node) const {
    if (!isRecordedByAutograd(node) || node->outputs().empty() || !isTensor(node->outputs()[0])) return;
    if (aliases_.makesView(node)) return;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      Value* operand = node->input(i);
      const char* helper = copyingHelper(operand);
      if (helper != nullptr && overwritten_.contains(operand) && isSaved(node, i)) {
        node->replaceInput(i, Emitter::before(node).helper(helper, {operand}));
      }
    }
  }

  Aliases aliases_;
  std::unordered_multimap<const Node*, Value*> targets_;
  ValueSet writtenSources_, overwritten_;
};

}  // namespace

void copySavedOperands(const GraphPtr& graph, PassContext& context) {
  if (context.lifted) SavedOperandCopier(*graph).visit(graph->block(), false);
}

}  // namespace cfopt

#include "passes/support/cleanup.h"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include <ranges>

#include "analysis/copy_hazards.h"
#include "analysis/effects.h"
#include "passes/helpers/helpers.h"
#include "passes/support/emitter.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

bool mustRun(const Node* node) {
  if (isHelperCall(node)) return !isPureHelper(node);
  if (node->kind() == cf::size || node->kind() == cf::absent) return false;
  return cf::isOurs(node->kind()) || effectOf(node) != Effect::None || !writtenBy(node).empty();
}

/// libtorch's own pass revisits nested loops until nothing changes, and takes every call to have effects.
class Liveness {
 public:
  explicit Liveness(Graph& graph, bool keepsDraws = true) {
    keep(graph.return_node());
    for (Node* node : allNodes(graph.block())) {
      if (mustRun(node) && (keepsDraws || effectOf(node) != Effect::Random)) keep(node);
    }
    while (!pending_.empty()) {
      Value* value = pending_.back();
      pending_.pop_back();
      keepDefinition(value);
    }
  }

  bool isLive(const Node* node) const { return nodes_.count(node) > 0; }

  void sweep(Block* block) const {
    for (Node* node = block->return_node()->prev(); node != block->param_node();) {
      Node* current = std::exchange(node, node->prev());
      if (!isLive(current)) {
        current->destroy();
      } else if (isControlFlow(current)) {
        sweepControlFlow(current);
      }
    }
  }

 private:
  bool isNeeded(const Value* value) const { return value->unique() < needed_.size() && needed_[value->unique()]; }

  void need(Value* value) {
    if (isNeeded(value)) return;
    if (value->unique() >= needed_.size()) needed_.resize(value->unique() + 1);
    needed_[value->unique()] = true;
    pending_.push_back(value);
  }

  void keep(Node* node) {
    for (; node != nullptr && nodes_.insert(node).second; node = node->owningBlock()->owningNode()) {
      if (node->blocks().empty()) {
        for (Value* input : node->inputs()) need(input);
      } else {
        for (Value* input : isControlFlow(node) ? conditionsOf(node) : capturedBy(node)) need(input);
      }
    }
  }

  void keepDefinition(Value* value) {
    Node* merge = mergingNode(value);
    keep(merge != nullptr ? merge : value->node());
    for (Value* choice : choicesOf(value)) need(choice);
    if (const auto carry = carryAt(value)) need(carry->result);
  }

  void sweepControlFlow(Node* node) const {
    const bool isLoop = node->kind() == prim::Loop;
    std::vector<size_t> dead;
    for (size_t slot = node->outputs().size(); slot-- > 0;) {
      if (isNeeded(node->output(slot))) continue;
      node->eraseOutput(slot);
      for (Block* block : node->blocks()) block->eraseOutput(slot + (isLoop ? 1 : 0));
      if (isLoop) dead.push_back(slot);
    }
    for (Block* block : node->blocks()) sweep(block);
    for (size_t slot : dead) {
      node->blocks()[0]->eraseInput(slot + 1);
      node->removeInput(slot + 2);
    }
  }

  ska::flat_hash_set<const Node*> nodes_;
  std::vector<bool> needed_;  // By Value::unique.
  std::vector<Value*> pending_;
};

/// What a result of an If equals on both paths, or null.
Value* sameOnBothSides(Node* branch, size_t slot) {
  Value* first = branch->blocks()[0]->outputs()[slot];
  Value* second = branch->blocks()[1]->outputs()[slot];
  const auto firstFlag = first->type()->cast<c10::BoolType>() ? torch::jit::toIValue(first) : std::nullopt;
  const auto secondFlag = second->type()->cast<c10::BoolType>() ? torch::jit::toIValue(second) : std::nullopt;
  if (firstFlag && secondFlag && branch->output(slot)->type()->cast<c10::BoolType>()) {
    const Emitter emit = Emitter::before(branch);
    if (firstFlag->toBool() == secondFlag->toBool()) return emit.constant(*firstFlag);
    return firstFlag->toBool() ? branch->input() : emit.op(aten::__not__, {branch->input()});
  }
  if (isAbsent(first)) std::swap(first, second);
  if (isAbsent(first)) return Emitter::before(branch).absent(branch->output(slot)->type());
  return (first == second || isAbsent(second)) && !isWithin(first->node(), branch) ? first : nullptr;
}

/// What a variable of a Loop equals on every trip, or null.
Value* sameOnEveryTrip(Node* loop, size_t slot) {
  const Carry carry = carryOf(loop, slot);
  if (carry.next == carry.parameter || carry.next == carry.initial) return carry.initial;
  return isAbsent(carry.initial) && !isWithin(carry.next->node(), loop) ? carry.next : nullptr;
}

}  // namespace

void removeDeadCode(Graph& graph) {
  Liveness(graph).sweep(graph.block());
}

void dropDrawsAsExecutorWould(Graph& graph) {
  std::vector<Node*> draws = allNodes(graph.block());
  std::erase_if(draws, [](const Node* node) { return effectOf(node) != Effect::Random; });
  if (draws.empty()) return;
  const Liveness liveness(graph, /*keepsDraws=*/false);
  if (std::ranges::all_of(draws, [&](const Node* draw) { return liveness.isLive(draw); })) return;
  torch::jit::EliminateDeadCode(graph.shared_from_this());
}

void pruneMerges(Graph& graph) {
  bool found = true;
  const std::function<void(Block*)> visit = [&](Block* block) {
    for (Node* node : block->nodes()) {
      if (!isControlFlow(node)) continue;
      for (Block* inner : node->blocks()) visit(inner);
      for (size_t slot = node->outputs().size(); slot-- > 0;) {
        Value* same = node->kind() == prim::If ? sameOnBothSides(node, slot) : sameOnEveryTrip(node, slot);
        if (same == nullptr || *same->type() != *node->output(slot)->type()) continue;
        node->output(slot)->replaceAllUsesWith(same);
        if (node->kind() == prim::Loop) carryOf(node, slot).parameter->replaceAllUsesWith(same);
        eraseSlot(node, slot);
        found = true;
      }
    }
  };
  while (std::exchange(found, false)) visit(graph.block());
}

}  // namespace cfopt

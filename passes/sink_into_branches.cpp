// Moves a computation with a singular derivative into the sides that use it.
//
//   y = x.sqrt()                  ->   return x.sqrt() if x > 0 else x
//   return y if x > 0 else x
//
// For a sample that ignores y, the original never differentiates sqrt, but a select sends it a zero gradient, and
// zero times infinity is NaN. Inside the side, the gradient is cut for such samples. A use that passes no gradient,
// as in a condition, keeps the computation where it was.
#include "analysis/copy_hazards.h"
#include "analysis/dependence.h"
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

class Sinker {
 public:
  explicit Sinker(Graph& graph) : aliases_(graph), dependence_(graph, aliases_) {
    const std::vector<Node*> nodes = allNodes(graph.block());
    for (Node* node : nodes) {
      const auto isRisky = [&](Value* input) { return risky_.contains(input->node()); };
      if (canMove(node) && (has(node, kSingular) || std::ranges::any_of(node->inputs(), isRisky))) risky_.insert(node);
    }
    for (Node* node : nodes | std::views::reverse) {
      const auto results = node->outputs();
      const bool matters = isControlFlow(node) || !writtenBy(node).empty() || effectOf(node) != Effect::None;
      const auto isDifferentiated = [&](Value* result) {
        return holdsTensors(result->type()) && !usesOf(result).empty();
      };
      if (!matters && (has(node, kNoGradient) || std::ranges::none_of(results, isDifferentiated))) inert_.insert(node);
    }
  }

  void visit(Block* block) {
    const auto nodes = block->nodes();
    const bool changesGradMode =
        std::any_of(nodes.begin(), nodes.end(), [](const Node* n) { return n->kind() == prim::Enter; });
    for (Node* node = block->return_node()->prev(); node != block->param_node(); node = node->prev()) {
      if (!changesGradMode && risky_.contains(node)) sink(node);
    }
    for (Node* node : block->nodes()) {
      for (Block* inner : node->blocks()) visit(inner);
    }
  }

 private:
  bool canMove(Node* node) const {
    if (!has(node, kCheap | kSingular | kTensorOverload | kReducesAll) || node->outputs().size() != 1) return false;
    const auto changes = [&](Value* value) { return aliases_.mayChange(value); };
    return isTensor(node->output()) && !has(node, kNoGradient) && !changes(node->output()) &&
           std::ranges::none_of(node->inputs(), changes);
  }

  /// The uses through which a gradient may come back.
  torch::jit::use_list usesOf(Value* value) const {
    torch::jit::use_list uses = value->uses();
    std::erase_if(uses, [&](const torch::jit::Use& use) { return inert_.contains(use.user); });
    return uses;
  }

  void sink(Node* node) {
    const torch::jit::use_list uses = usesOf(node->output());
    std::vector<Block*> sides;
    std::unordered_set<const Block*> certain;  // Blocks that use the value on every path through them.
    bool followsData = false;
    for (const torch::jit::Use& use : uses) {
      Block* side = nullptr;
      bool isCertain = true;
      for (Block* block = use.user->owningBlock(); block != node->owningBlock();) {
        Node* owner = block->owningNode();
        if (isCertain) certain.insert(block);
        const auto isCertainSide = [&](const Block* other) { return certain.contains(other); };
        isCertain = isCertain && std::ranges::all_of(owner->blocks(), isCertainSide);
        followsData |= dependence_.controlFollows(owner);
        side = std::exchange(block, owner->owningBlock());
      }
      if (isCertain) return;
      if (std::ranges::find(sides, side) == sides.end()) sides.push_back(side);
    }
    if (!followsData) return;
    for (Block* side : sides) {
      Node* copy = Emitter::atStart(side, node).clone(node, {});
      risky_.insert(copy);
      replaceUsesIn(side, node->output(), copy->output());
    }
    inert_.insert(node);
  }

  Aliases aliases_;
  Dependence dependence_;
  std::unordered_set<const Node*> risky_;  // Movable, and singular or computed from a risky node.
  std::unordered_set<const Node*> inert_;  // No gradient comes back through it.
};

}  // namespace

void sinkIntoBranches(const GraphPtr& graph, PassContext& /*context*/) {
  Sinker(*graph).visit(graph->block());
  removeDeadCode(*graph);
}

}  // namespace cfopt

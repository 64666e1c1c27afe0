// Moves a computation with a singular derivative into the sides that use it.
//
//   y = x.sqrt()                  ->   return x.sqrt() if x > 0 else x
//   return y if x > 0 else x
//
// For a sample that ignores y, the original never differentiates sqrt, but a select sends it a zero gradient, and
// zero times infinity is NaN. Inside the side, the gradient is cut for such samples. A use that passes no gradient,
// as in a condition, keeps the computation where it was.
//
// What is computed from such a value goes along. A costly operator, a branch or a loop is never computed twice, so it
// moves only if one side of a branch holds all its uses.
#include "analysis/copy_hazards.h"
#include "analysis/dependence.h"
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

bool isCheapToRepeat(const Node* node) {
  return node->kind() == prim::ListConstruct || has(node, kCheap | kSingular | kTensorOverload | kReducesAll | kLinear);
}

/// Whether the node computes a tensor, and neither has an effect nor raises for some values.
bool onlyComputes(const Node* node) {
  if (!node->kind().is_aten() || node->outputs().size() != 1 || !isTensor(node->outputs()[0])) return false;
  const Guard::Kind guard = operatorOf(node).guard.kind;
  return (guard == Guard::None || guard == Guard::Divisor) && effectOf(node) == Effect::None &&
         writtenBy(node).empty() && sizingOperands(node).empty() && argumentNamed(node, "running_mean") == nullptr;
}

class Sinker {
 public:
  explicit Sinker(Graph& graph) : aliases_(graph), dependence_(graph, aliases_) {
    ValueSet containers;
    for (const auto& write : aliases_.containerWrites()) containers.insert(write.target);
    changedContainers_ = aliases_.downstream(aliases_.upstream(containers));
    findRisky(graph.block());
    const std::vector<Node*> nodes = allNodes(graph.block());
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
    const auto enters = [](const Node* node) { return node->kind() == prim::Enter; };
    const bool changesGradMode = std::any_of(block->nodes().begin(), block->nodes().end(), enters);
    for (Node* node = block->return_node()->prev(); node != block->param_node();) {
      Node* current = std::exchange(node, node->prev());
      if (changesGradMode || !risky_.contains(current)) continue;
      isCheapToRepeat(current) ? sink(current) : moveIntoOnlyUser(current);
    }
    for (Node* node : block->nodes()) {
      for (Block* inner : node->blocks()) visit(inner);
    }
  }

 private:
  struct Summary {
    bool canMove = true;
    bool isRisky = false;
  };

  Summary findRisky(Block* block) {
    Summary whole;
    const auto isRisky = [&](Value* value) { return risky_.contains(value->node()); };
    for (Node* node : block->nodes()) {
      Summary own{canMove(node), has(node, kSingular) || std::ranges::any_of(node->inputs(), isRisky)};
      for (Block* inner : node->blocks()) {
        const Summary part = findRisky(inner);
        own = {own.canMove && part.canMove, own.isRisky || part.isRisky};
      }
      const bool passesGradient = !has(node, kNoGradient) && std::ranges::any_of(node->outputs(), [](Value* result) {
        return isTensor(result) || isTensorList(result);
      });
      if (own.canMove && own.isRisky && passesGradient) risky_.insert(node);
      whole = {whole.canMove && own.canMove, whole.isRisky || risky_.contains(node)};
    }
    const auto results = block->outputs();
    return {whole.canMove && std::ranges::none_of(results, [&](Value* result) { return changes(result); }),
            whole.isRisky || std::ranges::any_of(results, isRisky)};
  }

  bool changes(Value* value) const {
    return aliases_.mayChange(value) || (!isTensor(value) && changedContainers_.contains(value));
  }

  /// Not counting the blocks of the node.
  bool canMove(Node* node) const {
    const Symbol kind = node->kind();
    const bool isPlain = isControlFlow(node) || kind == prim::Constant || kind == prim::Uninitialized ||
                         kind == prim::ListConstruct || kind == prim::GetAttr || kind == aten::Bool;
    const auto isChanging = [&](Value* value) { return changes(value); };
    return (isPlain || onlyComputes(node)) && std::ranges::none_of(node->inputs(), isChanging) &&
           std::ranges::none_of(node->outputs(), isChanging);
  }

  void moveIntoOnlyUser(Node* node) const {
    std::unordered_set<Block*> sides;
    for (Value* result : node->outputs()) {
      for (const torch::jit::Use& use : result->uses()) {
        Block* side = use.user->owningBlock();
        if (side == node->owningBlock()) return;
        while (side->owningNode()->owningBlock() != node->owningBlock()) side = side->owningNode()->owningBlock();
        sides.insert(side);
      }
    }
    if (sides.size() != 1) return;
    Block* side = *sides.begin();
    if (side->owningNode()->kind() == prim::If && dependence_.controlFollows(side->owningNode())) {
      node->moveAfter(side->param_node());
    }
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
    if (node->hasUses()) return;
    risky_.erase(node);  // Its address may be used again.
    inert_.erase(node);
    node->destroy();
  }

  Aliases aliases_;
  Dependence dependence_;
  ValueSet changedContainers_;
  std::unordered_set<const Node*> risky_;  // Movable, and singular or computed from a risky node.
  std::unordered_set<const Node*> inert_;  // No gradient comes back through it.
};

}  // namespace

void sinkIntoBranches(const GraphPtr& graph, PassContext& /*context*/) {
  Sinker(*graph).visit(graph->block());
  removeDeadCode(*graph);
}

}  // namespace cfopt

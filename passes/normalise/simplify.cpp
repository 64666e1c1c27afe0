// Removes the merges and names that say nothing, so that later passes see real choices only.
//
//   y = x.add_(1); use(y)          ->   x.add_(1); use(x)
//   flag = True if c else False    ->   flag = c
//   x = x if c else x              ->   x
//   while not done: ...; use(done) ->   while not done: ...; use(True)
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/shape_analysis.h>

#include "analysis/aliases.h"
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

void forwardInPlaceResults(Graph& graph) {
  for (Node* node : allNodes(graph.block())) {
    const std::vector<Value*> written = writtenBy(node);
    if (written.size() != 1 || node->outputs().size() != 1) continue;
    const c10::AliasInfo* result = node->schema().returns()[0].alias_info();
    // The schema of `+=` on lists does not say that it gives its operand.
    const bool givesOperand = result != nullptr ? result->isWrite() : node->kind() == aten::add_;
    if (givesOperand && *written[0]->type() == *node->output()->type()) node->output()->replaceAllUsesWith(written[0]);
  }
}

/// `self.count += 1` on a tensor writes in place, and then assigns the attribute to itself.
void dropSelfAssignments(Graph& graph) {
  std::unordered_map<std::string, std::vector<Node*>> assignments;
  for (Node* node : allNodes(graph.block())) {
    if (node->kind() == prim::SetAttr) assignments[node->s(attr::name)].push_back(node);
  }
  if (assignments.empty()) return;
  const Aliases aliases(graph);
  const auto assignsItself = [&](Node* node) {
    const Node* read = node->input(1)->node();
    return read->kind() == prim::GetAttr && aliases.attribute(read) == aliases.attribute(node);
  };
  for (const auto& [name, nodes] : assignments) {
    if (std::ranges::all_of(nodes, assignsItself)) std::ranges::for_each(nodes, &Node::destroy);
  }
}

/// After `a or x is None`, TorchScript may give the merged `x` a type without None, although one side can yield None.
void widenOverRefinedResults(Block* block) {
  for (Node* node : block->nodes()) {
    for (Block* inner : node->blocks()) widenOverRefinedResults(inner);
    for (Value* result : node->kind() == prim::If ? node->outputs() : at::ArrayRef<Value*>()) {
      const TypePtr refined = result->type();
      const auto yieldsOptional = [&](Block* side) { return !side->outputs()[result->offset()]->mustNotBeNone(); };
      if (!result->mustNotBeNone() || refined->kind() == c10::TypeKind::AnyType ||
          std::ranges::none_of(node->blocks(), yieldsOptional)) {
        continue;
      }
      result->setType(c10::OptionalType::create(refined));
      for (const torch::jit::Use& use : torch::jit::use_list(result->uses())) {
        const Symbol kind = use.user->kind();
        if (kind == prim::Return || kind == prim::unchecked_cast || kind == aten::__is__ || kind == aten::__isnot__)
          continue;
        Node* cast = Emitter::before(use.user).insert(node->owningGraph()->create(prim::unchecked_cast, {result}));
        use.user->replaceInput(use.offset, cast->output()->setType(refined));
      }
    }
  }
}

/// The answer to a test that the types settle, as they often do once a call is inlined.
std::optional<bool> settledTest(Node* node) {
  if (node->kind() == prim::isinstance) {
    const auto covers = [&](const TypePtr& type) { return node->input()->type()->isSubtypeOf(*type); };
    if (std::ranges::any_of(node->tys(attr::types), covers)) return true;
    return isTensor(node->input()) ? std::optional(false) : std::nullopt;
  }
  if ((node->kind() != aten::__is__ && node->kind() != aten::__isnot__) || !node->input(1)->mustBeNone())
    return std::nullopt;
  if (!node->input(0)->mustBeNone() && !node->input(0)->mustNotBeNone()) return std::nullopt;
  return node->input(0)->mustBeNone() == (node->kind() == aten::__is__);
}

/// Whether one of the two holds on every path, given the outcomes of the tests that are `taken`.
bool eitherHolds(std::array<Value*, 2> flags, std::unordered_map<Value*, bool> taken, int& budget) {
  Node* last = nullptr;
  for (Value* flag : flags) {
    const bool negates = flag->node()->kind() == aten::__not__;
    Value* test = negates ? flag->node()->input() : flag;
    if (const auto known = torch::jit::constant_as<bool>(test)) taken[test] = *known;
    // On any path that is left to prove, this flag is false.
    if (isAbsent(test) || taken.try_emplace(test, negates).first->second != negates) return true;
    if (flag->node()->kind() == prim::If && (last == nullptr || flag->node()->isAfter(last))) last = flag->node();
  }
  --budget;
  return last != nullptr && budget > 0 && std::ranges::all_of(last->blocks(), [&](Block* side) {
           const auto yielded = [&](Value* flag) {
             return flag->node() == last ? side->outputs()[flag->offset()] : flag;
           };
           taken[last->input()] = side == last->blocks()[0];
           return eitherHolds({yielded(flags[0]), yielded(flags[1])}, taken, budget);
         });
}

/// Whether the result is a flag that is set whenever a `while` ends, as when only a `return` leaves it.
bool isSetOnExit(Value* result) {
  Node* loop = result->node();
  if (loop->kind() != prim::Loop || !result->type()->cast<c10::BoolType>() || !result->hasUses()) return false;
  const Carry carry = carryOf(loop, result->offset());
  int budget = 256;
  return torch::jit::constant_as<int64_t>(loop->input(0)) == std::numeric_limits<int64_t>::max() &&
         eitherHolds({loop->input(1), carry.initial}, {}, budget) &&
         eitherHolds({loop->blocks()[0]->outputs()[0], carry.next}, {}, budget);
}

bool foldSettledTests(Graph& graph) {
  bool found = false;
  for (Node* node : allNodes(graph.block())) {
    for (Value* flag : node->outputs() | std::views::filter(isSetOnExit)) {
      flag->replaceAllUsesWith(Emitter::before(node).constant(true));
      found = true;
    }
    const bool isFalse = node->kind() == aten::__and__ && node->output()->type()->cast<c10::BoolType>() &&
                         torch::jit::constant_as<bool>(node->input(1)) == false;
    const std::optional<bool> answer = isFalse ? std::optional(false) : settledTest(node);
    if (!answer || !node->output()->hasUses()) continue;
    node->output()->replaceAllUsesWith(Emitter::before(node).constant(*answer));
    found = true;
  }
  return found;
}

/// libtorch's folding ends by removing dead code, draws included, so each has a print for as long as it runs.
void foldConstants(GraphPtr graph) {
  static const Symbol holdsDraw = Symbol::attr("cfopt_holds_draw");
  for (Node* node : allNodes(graph->block())) {
    if (effectOf(node) == Effect::Random)
      graph->create(prim::Print, node->outputs(), 0)->i_(holdsDraw, 1)->insertAfter(node);
  }
  torch::jit::ConstantPropagationImmutableTypes(graph);
  for (Node* node : allNodes(graph->block())) {
    if (node->hasAttribute(holdsDraw)) node->destroy();
  }
}

}  // namespace

void simplify(const GraphPtr& graph, PassContext& /*context*/) {
  torch::jit::EraseShapeInformation(graph);  // A traced graph carries the sizes of its sample.
  widenOverRefinedResults(graph->block());
  forwardInPlaceResults(*graph);
  do {
    foldConstants(graph);
    pruneMerges(*graph);
  } while (foldSettledTests(*graph));
  dropSelfAssignments(*graph);
  removeDeadCode(*graph);
}

}  // namespace cfopt

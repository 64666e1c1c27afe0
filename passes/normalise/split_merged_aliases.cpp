// A select makes a copy, so a name that stands for one of several tensors must not be merged while they can change.
// Each use of such a name chooses again instead, at the time of the use.
//
//   larger = a if c else b            if c: a.add_(10)
//   larger.add_(10)             ->    else: b.add_(10)
//   return larger * 2                 return (a if c else b) * 2
//
// A loop that gives a variable a new tensor on every trip is put under `if` it runs at all, which makes the question
// one for that branch. Other merges by loops remain, and lift-numbers refuses them.
#include "analysis/copy_hazards.h"
#include "analysis/dependence.h"
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"
#include "support/limits.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// A tensor, or a condition with a choice for when it holds and one for when it does not.
struct Choice {
  Value* value;
  std::vector<Choice> sides;

  size_t leaves() const { return sides.empty() ? 1 : sides[0].leaves() + sides[1].leaves(); }
};

std::unordered_map<Value*, Node*> hazardsOfMerges(Graph& graph, const Aliases& aliases) {
  if (aliases.tensorWrites().empty()) return {};
  const Dependence dependence(graph, aliases);
  return findCopyHazards(aliases, [&](Value* value) {
    const Node* merge = mergingNode(value);
    return merge != nullptr && aliases.sources(value).size() > 1 && dependence.controlFollows(merge);
  });
}

void putUnderEntryTest(Node* loop) {
  const Emitter emit = Emitter::before(loop);
  Node* entry = emit.branch(emit.op(aten::__and__, {loop->input(1), emit.op(aten::gt, {loop->input(0), 0})}));
  loop->moveBefore(entry->blocks()[0]->return_node());
  loop->i_(cf::entered, 1);
  for (Value* result : loop->outputs()) {
    wrapUses(result, [&] { return addResult(entry, result, carryOf(loop, result->offset()).initial, result->type()); });
  }
}

class AliasSplitter {
 public:
  AliasSplitter(const Aliases& aliases, ValueSet merges) : aliases_(aliases), merges_(std::move(merges)) {}

  void visit(Block* block) {
    for (Node* node = block->param_node()->next(); node != block->return_node();) {
      Node* current = std::exchange(node, node->next());
      for (Block* inner : current->blocks()) visit(inner);
      if (current->kind() == prim::If) {
        visitIf(current);
      } else {
        visitUser(current);
      }
    }
    const Node* owner = block->owningNode();
    if (owner == nullptr || owner->kind() != prim::If) chooseInputsAgain(block->return_node());
  }

 private:
  Choice choiceOf(Value* value) const {
    const auto found = choices_.find(value);
    return found == choices_.end() ? Choice{value, {}} : found->second;
  }

  void visitIf(Node* branch) {
    for (Value* result : branch->outputs().vec()) {
      Value* first = branch->blocks()[0]->outputs()[result->offset()];
      Value* second = branch->blocks()[1]->outputs()[result->offset()];
      if (!isTensor(result) || !(merges_.contains(result) || choices_.contains(first) || choices_.contains(second))) {
        continue;
      }
      if (choiceOf(first).leaves() + choiceOf(second).leaves() > limits::kAliasChoices) continue;
      Choice ifTrue = exported(branch, 0, choiceOf(first));
      Choice ifFalse = exported(branch, 1, choiceOf(second));
      if (isAbsent(first) || isAbsent(second)) {
        choices_[result] = isAbsent(first) ? ifFalse : ifTrue;
      } else {
        choices_[result] = {branch->input(), {std::move(ifTrue), std::move(ifFalse)}};
      }
    }
    for (Block* side : branch->blocks()) chooseInputsAgain(side->return_node());
  }

  /// The same choice, in values that are in scope after the branch.
  static Choice exported(Node* branch, size_t side, Choice choice) {
    for (Choice& inner : choice.sides) inner = exported(branch, side, inner);
    if (!isInside(choice.value->node(), branch->blocks()[side])) return choice;
    // A condition is tested even where the tensor is only handed on, absent, as after a `break`.
    const Emitter before = Emitter::before(branch);
    Value* nothing = choice.sides.empty() ? before.absent(choice.value->type()) : before.constant(false);
    choice.value =
        addResult(branch, side == 0 ? choice.value : nothing, side == 0 ? nothing : choice.value, choice.value->type());
    return choice;
  }

  void visitUser(Node* node) {
    const std::vector<Value*> written = writtenBy(node);
    const bool hasOneResult = node->outputs().size() == 1 && isTensor(node->output());
    const auto links =
        hasOneResult && !isControlFlow(node) ? aliases_.sources(node->output()) : std::span<const Aliases::Link>();
    Value* name = written.size() == 1 ? written[0] : links.size() == 1 ? links[0].value : nullptr;
    const bool splits =
        name != nullptr && choices_.contains(name) && hasOneResult && std::ranges::count(node->inputs(), name) > 0;
    chooseInputsAgain(node, splits ? name : nullptr);
    if (!splits) return;
    if (written.empty()) {
      choices_[node->output()] = viewOfEach(node, name, choices_.at(name), Emitter::before(node));
    } else {
      writeToEach(node, name, choices_.at(name), Emitter::before(node));
      node->output()->replaceAllUsesWith(name);
      node->destroy();
    }
  }

  static void writeToEach(Node* write, Value* name, const Choice& choice, const Emitter& emit) {
    if (choice.sides.empty()) {
      if (!isAbsent(choice.value)) emit.clone(write, {{name, choice.value}});
      return;
    }
    Node* branch = emit.branch(choice.value);
    for (size_t side : {0, 1})
      writeToEach(write, name, choice.sides[side], Emitter::atEnd(branch->blocks()[side], write));
  }

  static Choice viewOfEach(Node* view, Value* name, const Choice& choice, const Emitter& emit) {
    if (choice.sides.empty()) {
      return {isAbsent(choice.value) ? choice.value : emit.clone(view, {{name, choice.value}})->output(), {}};
    }
    Node* branch = emit.branch(choice.value);
    Choice views{choice.value, {}};
    for (size_t side : {0, 1}) {
      const Emitter inside = Emitter::atEnd(branch->blocks()[side], view);
      views.sides.push_back(exported(branch, side, viewOfEach(view, name, choice.sides[side], inside)));
    }
    return views;
  }

  static Value* chosen(const Choice& choice, const Emitter& emit) {
    if (choice.sides.empty()) return choice.value;
    Node* branch = emit.branch(choice.value);
    Value* first = chosen(choice.sides[0], Emitter::atEnd(branch->blocks()[0], branch));
    Value* second = chosen(choice.sides[1], Emitter::atEnd(branch->blocks()[1], branch));
    return addResult(branch, first, second, c10::TensorType::get());
  }

  void chooseInputsAgain(Node* user, const Value* except = nullptr) const {
    for (size_t i = 0; i < user->inputs().size(); ++i) {
      const auto found = choices_.find(user->input(i));
      if (found == choices_.end() || found->first == except) continue;
      user->replaceInputWith(found->first, chosen(found->second, Emitter(user, found->first->node())));
    }
  }

  const Aliases& aliases_;
  ValueSet merges_;
  std::unordered_map<Value*, Choice> choices_;
};

}  // namespace

void splitMergedAliases(const GraphPtr& graph, PassContext& /*context*/) {
  std::optional<Aliases> aliases(std::in_place, *graph);
  auto hazards = hazardsOfMerges(*graph, *aliases);
  if (hazards.empty()) return;
  for (Node* node : allNodes(graph->block())) {
    const auto isHazard = [&](Value* result) { return hazards.contains(result); };
    if (node->kind() == prim::Loop && std::ranges::any_of(node->outputs(), isHazard)) putUnderEntryTest(node);
  }
  aliases.emplace(*graph);
  ValueSet merges;
  for (const auto& [merged, write] : hazardsOfMerges(*graph, *aliases)) merges.insert(merged);
  AliasSplitter(*aliases, std::move(merges)).visit(graph->block());
  removeDeadCode(*graph);
}

}  // namespace cfopt

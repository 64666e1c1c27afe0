// Turns a short local list into one variable per element, where data decides what it holds or which element is used.
//
//   counts = [0, 0]                    c0, c1 = 0, 0
//   if x > 0: counts[k] += 1     ->    if x > 0: v = (c0 if k == 0 else c1) + 1
//                                                c0 = v if k == 0 else c0; c1 = v if k == 1 else c1
//
// The list must keep one length on every path, and must not change once another name can see it.
#include <torch/csrc/jit/ir/constants.h>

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

using Elements = std::vector<Value*>;

bool isAccess(const torch::jit::Use& use, Symbol kind) {
  return use.offset == 0 && use.user->kind() == kind;
}

bool canDissolve(Value* list, const Aliases& aliases) {
  size_t length = list->node()->inputs().size();
  std::vector<const Node*> changes;
  std::vector<const Node*> escapes;
  for (const torch::jit::Use& use : list->uses()) {
    const bool appends = isAccess(use, aten::append) && use.user->owningBlock() == list->node()->owningBlock();
    if (appends || isAccess(use, aten::_set_item)) {
      length += appends ? 1 : 0;
      changes.push_back(use.user);
    } else if (!writtenBy(use.user).empty() && use.offset == 0) {
      return false;
    } else if (use.user->maybeSchema() == nullptr && use.user->kind() != prim::ListUnpack) {
      if (effectOf(use.user) == Effect::Unknown || use.user->kind() == prim::SetAttr) return false;
      escapes.push_back(use.user);
    } else if (!writtenBy(use.user).empty()) {
      escapes.push_back(use.user);
    }
  }
  for (const Node* escape : escapes) {
    if (std::ranges::any_of(changes, [&](const Node* change) { return canFollow(change, escape, list); })) return false;
  }
  const ValueSet names = escapes.empty() ? ValueSet() : aliases.downstream({list});
  const auto changesAnotherName = [&](const Aliases::Write& write) {
    return write.target != list && names.contains(write.target) && *write.target->type() == *list->type();
  };
  return length > 0 && length <= limits::kListLength &&
         std::ranges::none_of(aliases.containerWrites(), changesAnotherName);
}

bool isWorthDissolving(Value* list, const Dependence& dependence) {
  const bool holdsNumbers = !holdsTensors(list->type());
  return std::ranges::any_of(list->uses(), [&](const torch::jit::Use& use) {
    const Symbol kind = use.user->kind();
    if (isAccess(use, aten::append) || isAccess(use, aten::_set_item)) return true;
    if (isAccess(use, aten::__getitem__) && dependence.follows(use.user->input(1))) return true;
    return holdsNumbers && dependence.follows(list) && kind != aten::tensor && kind != prim::ListConstruct;
  });
}

class ListDissolver {
 public:
  explicit ListDissolver(Value* list) : list_(list), type_(list->type()->containedType(0)) {
    for (const torch::jit::Use& use : list->uses()) {
      for (Node* node = use.user; node != nullptr; node = node->owningBlock()->owningNode()) {
        involved_.insert(node);
        if (node->owningBlock() == list->node()->owningBlock()) break;
      }
    }
  }

  void run() {
    Elements elements = list_->node()->inputs().vec();
    visitFrom(list_->node()->next(), elements);
  }

 private:
  void visitFrom(Node* node, Elements& elements) {
    for (Node* end = node->owningBlock()->return_node(); node != end;) {
      Node* current = std::exchange(node, node->next());
      if (involved_.erase(current) > 0) visit(current, elements);
    }
    rebuildFor(node, elements);
  }

  void visit(Node* node, Elements& elements) {
    if (!node->inputs().empty() && node->input(0) == list_ && rewriteAccess(node, elements)) return node->destroy();
    rebuildFor(node, elements);
    if (node->kind() == prim::If) {
      Elements other = elements;
      visitFrom(node->blocks()[0]->param_node()->next(), elements);
      visitFrom(node->blocks()[1]->param_node()->next(), other);
      for (size_t i = 0; i < elements.size(); ++i) {
        if (elements[i] != other[i]) elements[i] = addResult(node, elements[i], other[i], type_);
      }
    } else if (node->kind() == prim::Loop) {
      const size_t first = node->outputs().size();
      for (Value*& element : elements) element = carryOf(node, addCarry(node, element, type_)).parameter;
      visitFrom(node->blocks()[0]->param_node()->next(), elements);
      for (size_t i = 0; i < elements.size(); ++i) {
        setNext(node, first + i, std::exchange(elements[i], node->output(first + i)));
      }
    }
  }

  void rebuildFor(Node* user, const Elements& elements) const {
    if (std::ranges::count(user->inputs(), list_) == 0) return;
    user->replaceInputWith(list_, Emitter(user, list_->node()).list(type_, elements));
  }

  bool rewriteAccess(Node* node, Elements& elements) const {
    const Emitter emit = Emitter::before(node);
    const Symbol kind = node->kind();
    if (kind == aten::append) {
      elements.push_back(node->input(1));
    } else if (elements.empty()) {
      return false;
    } else if (kind == aten::_set_item) {
      forEachMatch(emit, node->input(1), elements.size(), [&](size_t i, Value* matches) {
        elements[i] = matches == nullptr ? node->input(2) : emit.choose(matches, node->input(2), elements[i], type_);
      });
    } else if (kind == aten::__getitem__) {
      Value* picked = nullptr;
      forEachMatch(emit, node->input(1), elements.size(), [&](size_t i, Value* matches) {
        picked = picked == nullptr ? elements[i] : emit.choose(matches, elements[i], picked, type_);
      });
      if (*picked->type() != *type_) picked = emit.choose(emit.constant(true), picked, picked, type_);
      node->output()->replaceAllUsesWith(picked);
    } else if (kind == aten::len) {
      node->output()->replaceAllUsesWith(emit.constant(static_cast<int64_t>(elements.size())));
    } else if (kind == prim::ListUnpack && node->outputs().size() == elements.size() && isPythonNumber(elements[0])) {
      for (Value* output : node->outputs()) output->replaceAllUsesWith(elements[output->offset()]);
    } else {
      return rewriteReduction(node, elements);
    }
    return true;
  }

  bool rewriteReduction(Node* node, const Elements& elements) const {
    if (node->inputs().size() != 1 || node->outputs().size() != 1 || *node->output()->type() != *type_) return false;
    static const std::unordered_map<Symbol, Symbol> steps = {{aten::sum, aten::add},
                                                             {prim::min, prim::min},
                                                             {prim::max, prim::max},
                                                             {aten::any, aten::__or__},
                                                             {aten::all, aten::__and__}};
    if (!steps.contains(node->kind()) || !isPythonNumber(node->output())) return false;
    const Emitter emit = Emitter::before(node);
    Value* total = elements[0];
    // The newcomer goes first, as min and max then treat NaN as they do over a list.
    for (Value* element : elements | std::views::drop(1)) total = emit.op(steps.at(node->kind()), {element, total});
    node->output()->replaceAllUsesWith(total);
    return true;
  }

  /// Calls `action` for each element that `index` may name, with the test for it, which is null if it is certain.
  static void forEachMatch(const Emitter& emit, Value* index, size_t count,
                           const std::function<void(size_t, Value*)>& action) {
    const auto length = static_cast<int64_t>(count);
    const auto known = torch::jit::constant_as<int64_t>(index);
    if (known && *known >= -length && *known < length) return action((*known + length) % length, nullptr);
    Value* outside = emit.op(aten::__or__, {emit.op(aten::lt, {index, -length}), emit.op(aten::ge, {index, length})});
    Node* check = emit.branch(outside);
    Emitter::atEnd(check->blocks()[0], check)
        .raise("list index out of range", "builtins.IndexError")
        ->i_(cf::paraphrase, 1);
    Value* position = emit.op(aten::remainder, {index, length});
    for (int64_t i = 0; i < length; ++i) action(i, emit.op(aten::eq, {position, i}));
  }

  Value* list_;
  TypePtr type_;
  std::unordered_set<Node*> involved_;
};

}  // namespace

void dissolveLists(const GraphPtr& graph, PassContext& /*context*/) {
  const Aliases aliases(*graph);
  const Dependence dependence(*graph, aliases);
  std::vector<Value*> lists;
  const std::vector<Node*> nodes = allNodes(graph->block());
  if (std::ranges::none_of(nodes, [&](const Node* node) { return dependence.readsData(node); })) return;
  for (Node* node : nodes) {
    if (node->kind() != prim::ListConstruct) continue;
    if (isWorthDissolving(node->output(), dependence) && canDissolve(node->output(), aliases)) {
      lists.push_back(node->output());
    }
  }
  for (Value* list : lists) ListDissolver(list).run();
  pruneMerges(*graph);
  removeDeadCode(*graph);
}

}  // namespace cfopt

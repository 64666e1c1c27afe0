// An `if` on data: both sides are evaluated, and whatever they leave differently becomes a result of the prim::If.
#include <c10/util/ScopeExit.h>

#include "analysis/copy_hazards.h"
#include "specialise/evaluator.h"

namespace cfopt {
namespace {

struct SideOutcome {
  std::optional<Stack> values;  // Unless it raises.
  Lists::Changes changes;

  Stack elementsOf(const IValue& list) const {
    const auto found =
        std::ranges::find_if(changes, [&](const auto& change) { return change.list.isSameIdentity(list); });
    return found != changes.end() ? found->elements : childrenOf(list);
  }

  /// Its values, and what it has put into lists.
  Stack everything() const {
    Stack all = *values;
    for (const Lists::Change& change : changes) all.insert(all.end(), change.elements.begin(), change.elements.end());
    return all;
  }

  /// A list that only this value names is as good as a new one.
  void renew(size_t slot) {
    const IValue list = (*values)[slot];
    (*values)[slot] = withChildren(list, elementsOf(list));
    std::erase_if(changes, [&](const Lists::Change& change) { return change.list.isSameIdentity(list); });
  }
};

int64_t countIn(const IValue& tree, const IValue& list) {
  int64_t count = tree.isSameIdentity(list) ? 1 : 0;
  for (const IValue& child : isBranch(tree) ? childrenOf(tree) : Stack()) count += countIn(child, list);
  return count;
}

}  // namespace

class Evaluator::Merge {
 public:
  Merge(Evaluator& evaluator, Node* branch, const Stack& changedLists)
      : evaluator_(evaluator), branch_(branch), changedLists_(changedLists) {}

  IValue of(const IValue& a, const IValue& b) {
    if (isSameLeaf(a, b) || isBoxed<Refusal>(a)) return a;
    if (isBoxed<Refusal>(b)) return b;
    const auto extent = evaluator_.bounds_ && !isChanged(a) && !isChanged(b) ? Bounds::unite(a, b) : std::nullopt;
    return extent ? atBounds(a, b, *extent) : ofAlike(a, b);
  }

  IValue atBounds(const IValue& a, const IValue& b, const Extent& extent) {
    const auto conform = [&](const IValue& value, size_t side) {
      Block*& block = evaluator_.residue_.block;
      const auto restore =
          c10::make_scope_exit([&, outer = std::exchange(block, branch_->blocks()[side])] { block = outer; });
      return evaluator_.bounds_->conform(value, extent);
    };
    const IValue first = conform(a, 0);
    const IValue second = conform(b, 1);
    evaluator_.lists_.freeze(a);
    evaluator_.lists_.freeze(b);
    return ofParts(first, second);
  }

 private:
  /// Of two values that are held at the same bounds.
  IValue ofParts(const IValue& a, const IValue& b) {
    if (!isBranch(a)) return isSameLeaf(a, b) ? a : ofAlike(a, b);
    const Stack others = childrenOf(b);
    Stack parts;
    for (const IValue& part : childrenOf(a)) parts.push_back(ofParts(part, others[parts.size()]));
    return withChildren(a, std::move(parts));
  }

  IValue ofAlike(const IValue& a, const IValue& b) {
    if (haveOneType(a, b)) {
      Variable merged{.model = modelOf(a)};
      if (const Variable* first = tensorIn(a)) {
        const at::Tensor standIn = at::empty_like(first->model.toTensor());
        merged = {.model = standIn,
                  .device = first->device,
                  .hasUncertainStrides = !hasStridesOf(*first, standIn) || !hasStridesOf(*tensorIn(b), standIn),
                  .mayRequireGrad = first->mayRequireGrad || tensorIn(b)->mayRequireGrad};
      }
      merged.interval = intervalOf(a) | intervalOf(b);
      return addResult(merged, a, b);
    }
    if (isBoxed<Absent>(a) || (isAbsent(a) && !isAbsent(b))) return alone(b, 1);
    if (isAbsent(b) && !haveSameForm(a, b)) return alone(a, 0);
    if (!haveSameForm(a, b) || isChanged(a) || isChanged(b) || heldBy(a) != nullptr || Items::inList(a) ||
        Items::inList(b)) {
      return box(
          raggedRefusal(c10::str("one path gives ", describe(modelOf(a)), ", and another ", describe(modelOf(b))),
                        evaluator_.residue_.origin));
    }
    const Stack others = childrenOf(b);
    Stack children;
    for (const IValue& child : childrenOf(a)) children.push_back(of(child, others[children.size()]));
    evaluator_.lists_.freeze(a);
    evaluator_.lists_.freeze(b);
    return withChildren(a, std::move(children));
  }

  bool isChanged(const IValue& list) const {
    return std::ranges::any_of(changedLists_, [&](const IValue& changed) { return changed.isSameIdentity(list); });
  }

  bool holdsLocal(const IValue& value, size_t side) const {
    if (isBranch(value)) {
      return !isChanged(value) &&
             std::ranges::any_of(childrenOf(value), [&](const IValue& x) { return holdsLocal(x, side); });
    }
    const Variable* variable = unbox<Variable>(value);
    return variable != nullptr && isInside(variable->value->node(), branch_->blocks()[side]);
  }

  /// Only one side has the value.
  IValue alone(const IValue& value, size_t side) {
    if (!holdsLocal(value, side)) return value;
    if (isBranch(value)) {
      evaluator_.lists_.freeze(value);
      return withChildren(value, c10::fmap(childrenOf(value), [&](const IValue& child) { return alone(child, side); }));
    }
    Variable handedOut = *unbox<Variable>(value);
    if (!handedOut.model.isTensor() && !isNumber(handedOut.model))
      return box(Refusal("only one path gives this object", evaluator_.residue_.origin));
    handedOut.base = IValue();
    handedOut.row.reset();
    handedOut.form.reset();
    return side == 0 ? addResult(handedOut, value, box(Absent())) : addResult(handedOut, box(Absent()), value);
  }

  IValue addResult(const Variable& merged, const IValue& a, const IValue& b) {
    Residue& residue = evaluator_.residue_;
    Block* outer = residue.block;
    for (const size_t side : {0, 1}) {
      const IValue& value = side == 0 ? a : b;
      residue.block = branch_->blocks()[side];
      residue.block->registerOutput(isBoxed<Absent>(value) ? residue.absentLike(box(merged)) : residue.valueOf(value));
    }
    residue.block = outer;
    return Residue::declare(branch_->addOutput(), merged);
  }

  Evaluator& evaluator_;
  Node* branch_;
  const Stack& changedLists_;
};

bool Evaluator::hasOneName(const IValue& list, const Stack& values, const Node* node, bool countsUsesInside) const {
  if (!bounds_ || isInFunction_ || node == nullptr || !list.isList() || lists_.isFrozen(list)) return false;
  const auto isOtherName = [&](const auto& entry) {
    const Value* name = entry.first;
    if (countIn(entry.second, list) == 0) return false;
    const auto isInNode = [&](const auto& use) { return use.user != node && isWithin(use.user, node); };
    return isLiveAfter(name, node) ||
           (countsUsesInside && !isWithin(name->node(), node) && std::ranges::any_of(name->uses(), isInNode));
  };
  return countIn(c10::ivalue::Tuple::create(values), list) == 1 && std::ranges::none_of(values_, isOtherName);
}

Stack Evaluator::branch(const Node* node, const IValue& condition, Side ifTrue, Side ifFalse) {
  Node* made = residue_.append(prim::If, {residue_.valueOf(condition)}, 0);
  Residue::copyMarks(node, made);
  const auto run = [&](Side side) {
    const auto restore =
        c10::make_scope_exit([&, outer = std::exchange(residue_.block, made->addBlock()), origin = residue_.origin] {
          residue_.block = outer;
          residue_.origin = origin;
        });
    SideOutcome outcome;
    lists_.enter(false);
    try {
      outcome.values = side();
    } catch (const Raises&) {  // NOLINT(bugprone-empty-catch): the outcome has no values.
    }
    outcome.changes = lists_.leave();
    if (bounds_) bounds_->forgetSelections();
    return outcome;
  };
  SideOutcome first = run(ifTrue);
  SideOutcome second = run(ifFalse);
  if (!first.values && !second.values) raise("the program raises an error here");
  if (!first.values || !second.values) {
    // The side that does not raise is simply the code that follows.
    const SideOutcome& survivor = first.values ? first : second;
    moveNodes(made->blocks()[first.values ? 0 : 1], residue_.block->return_node());
    for (const Lists::Change& change : survivor.changes) Lists::assign(change.list, change.elements);
    return *survivor.values;
  }

  std::vector<size_t> ownLists;
  for (size_t slot = 0; slot < first.values->size(); ++slot) {
    const auto isOwn = [&](const SideOutcome& side) {
      const IValue& value = (*side.values)[slot];
      return isBoxed<Absent>(value) || hasOneName(value, side.everything(), node, /*countsUsesInside=*/false);
    };
    if (!isOwn(first) || !isOwn(second)) continue;
    ownLists.push_back(slot);
    for (SideOutcome* side : {&first, &second}) {
      if ((*side->values)[slot].isList()) side->renew(slot);
    }
  }
  Stack changed;
  for (const SideOutcome* side : {&first, &second}) {
    for (const Lists::Change& change : side->changes) {
      const auto isThisList = [&](const IValue& list) { return list.isSameIdentity(change.list); };
      if (std::ranges::none_of(changed, isThisList)) changed.push_back(change.list);
    }
  }
  Merge merge(*this, made, changed);
  const auto mergeAll = [&](Stack ours, const Stack& theirs) {
    for (size_t i = 0; i < ours.size(); ++i) ours[i] = merge.of(ours[i], theirs[i]);
    return ours;
  };
  const auto contents = c10::fmap(changed, [&](const IValue& list) {
    const IValue ours = withChildren(list, first.elementsOf(list)),
                 theirs = withChildren(list, second.elementsOf(list));
    if (const auto extent = bounds_ ? Bounds::unite(ours, theirs) : std::nullopt)
      return childrenOf(merge.atBounds(ours, theirs, *extent));
    if (!haveSameForm(ours, theirs) || Items::inList(ours) || Items::inList(theirs)) {
      throw Refusal("the length of a list depends on the data; write into a tensor instead", nullptr,
                    Refusal::Cure::Bounds);
    }
    return mergeAll(childrenOf(ours), childrenOf(theirs));
  });
  Stack results = mergeAll(*first.values, *second.values);
  for (size_t i = 0; i < changed.size(); ++i) Lists::assign(changed[i], contents[i]);
  for (const size_t slot : ownLists) {
    if (results[slot].isList()) lists_.noteCreated(results[slot]);
  }
  return results;
}

}  // namespace cfopt

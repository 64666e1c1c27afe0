// A loop stays a loop ("is rolled") where its carried values keep their types. Otherwise trips are peeled off its
// front.
#include <c10/util/ScopeExit.h>
#include <torch/csrc/jit/ir/constants.h>

#include "analysis/effects.h"
#include "specialise/evaluator.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// Peeling this many trips settles the type of any carried value that settles at all, in practice.
constexpr int64_t kMaxSettlingTrips = 2;
/// For loops that must be unrolled, although the data may end them early.
constexpr int64_t kMaxUnrolledTrips = 128;
/// A loop over a list has no trip count, so only unrolling it shows where it ends.
constexpr int64_t kMaxUncountedTrips = 32;
/// For a tensor that grows on each.
constexpr double kMaxBoundedTrips = 1 << 16;
/// A counted loop that fits these is unrolled, so that its indices are constants.
constexpr int64_t kShortLoopTrips = 16;
constexpr int64_t kShortLoopWeight = 768;

/// About how many instructions of a kernel the block would be.
int64_t weightOf(Block* block) {
  constexpr int64_t kUnrolledElements = 16;
  int64_t weight = 0;
  for (const Node* node : allNodes(block)) {
    const c10::FunctionSchema* schema = node->maybeSchema();
    if (schema == nullptr || schema->returns().empty() || schema->returns()[0].alias_info() != nullptr) continue;
    int64_t elements = 0;
    for (const auto& values : {node->inputs(), node->outputs()}) {
      for (const Value* value : values | std::views::filter(isTensor))
        elements = std::max<int64_t>(
            elements, static_cast<int64_t>(value->type()->expectRef<c10::TensorType>().numel().value_or(0)));
    }
    weight += 1 + (elements > 1 ? 3 * std::min(elements, kUnrolledElements) : 1);
  }
  return weight;
}

}  // namespace

/// Which of the carried values change. Each is taken to stay as it is, until a trial shows otherwise.
class Evaluator::Carries {
 public:
  Carries(Evaluator& evaluator, const LoopState& loop)
      : evaluator_(evaluator), loop_(loop), models_(loop.carried.size()), growth_(models_.size()) {
    for (size_t i = 0; i < loop.node->outputs().size(); ++i) {
      const bool isLeaf = tensorIn(loop.carried[i]) != nullptr || isNumber(modelOf(loop.carried[i]));
      if (isLeaf && !isAbsent(loop.carried[i]) && evaluator.changingCarries_.contains(loop.node->output(i)))
        setModel(i, loop.carried[i]);
    }
  }

  /// The leaves of the values that change. One that is absent is as `otherwise` has it.
  std::vector<Value*> flatten(const Stack& values, c10::ArrayRef<Value*> otherwise = {}) {
    std::vector<Value*> leaves;
    for (size_t i = 0; i < values.size(); ++i) {
      if (!models_[i]) continue;
      const auto extent = holdsBounded(*models_[i]) ? Bounds::unite(*models_[i], values[i]) : std::nullopt;
      if (extent && values[i].isList()) evaluator_.lists_.freeze(values[i]);
      match(*models_[i], extent ? evaluator_.bounds_->conform(values[i], *Bounds::extentOf(*models_[i])) : values[i],
            otherwise, leaves);
    }
    return leaves;
  }

  /// The carried values, given those leaves.
  Stack unflatten(c10::ArrayRef<Value*> leaves) const {
    Stack values = loop_.carried;
    const auto* next = leaves.begin();
    const auto declare = [&](const IValue& leaf) {
      if (isUnknownNumber(leaf)) return Residue::declare(*next++, *unbox<Variable>(leaf));  // A size.
      if (tensorIn(leaf) == nullptr) return isNumber(leaf) ? Residue::declare(*next++, {.model = leaf}) : leaf;
      return Residue::declare(*next++, {.model = at::empty_like(modelOf(leaf).toTensor()),
                                        .device = tensorIn(leaf)->device,
                                        .hasUncertainStrides = distrustsStrides_,
                                        .mayRequireGrad = evaluator_.hasTrainableArgument_});
    };
    for (size_t i = 0; i < values.size(); ++i) {
      if (models_[i]) values[i] = mapLeaves(*models_[i], declare);
    }
    return values;
  }

  /// Whether `next` shows that the trial assumed too much. If so, the next trial assumes less.
  bool widen(const Stack& next) {
    bool widened = false;
    for (size_t i = 0; i < next.size(); ++i) {
      if (isAbsent(next[i]) || (!models_[i] && isSameLeaf(loop_.carried[i], next[i]))) continue;
      if (!models_[i]) {
        setModel(i, isAbsent(loop_.carried[i]) ? next[i] : loop_.carried[i]);
        if (i < loop_.node->outputs().size()) evaluator_.changingCarries_.insert(loop_.node->output(i));
        widened = true;
      }
      if (evaluator_.mayBound(loop_) || holdsBounded(*models_[i])) widened |= widenBounds(i, next[i]);
    }
    return widened;
  }

  bool distrustsStrides() const { return distrustsStrides_; }

 private:
  /// A size that grows on the second trip too is taken to grow as much on each.
  bool widenBounds(size_t slot, const IValue& next) {
    std::optional<Extent> extent = Bounds::unite(*models_[slot], next);
    const std::optional<Extent> old = holdsBounded(*models_[slot]) ? Bounds::extentOf(*models_[slot]) : std::nullopt;
    if (!extent || extent == old) return false;
    const auto first = Bounds::extentOf(loop_.carried[slot]);
    for (size_t dim = 0; old && dim < old->bounds.size(); ++dim) {
      const int64_t step = extent->bounds[dim] - old->bounds[dim];
      const bool hasGrown = !first || first->bounds[dim] < old->bounds[dim];
      if (step == 0 || !hasGrown) continue;
      const auto [known, isNew] = growth_[slot].emplace(dim, step);
      const auto trips = evaluator_.mostTrips(loop_);
      if (!trips || step > known->second) {
        throw Refusal(
            "a tensor or list grows on each trip, and nothing bounds the trips; loop over `range(n)`, and `break`",
            nullptr, Refusal::Cure::Unrolling);
      }
      extent->bounds[dim] = old->bounds[dim] + (isNew ? step * std::max<int64_t>(*trips - 1, 0) : 0);
    }
    models_[slot] = Bounds::modelFor(next, *extent);
    return extent != old;
  }

  void setModel(size_t slot, const IValue& value) {
    if (isBoundedTensor(value)) return void(models_[slot] = Bounds::modelFor(value, *Bounds::extentOf(value)));
    models_[slot] = mapLeaves(value, [](const IValue& leaf) {
      const Variable* tensor = tensorIn(leaf);
      if (tensor != nullptr)
        return box(Variable{.model = at::empty_like(tensor->model.toTensor()), .device = tensor->device});
      return isNumber(modelOf(leaf)) ? modelOf(leaf) : leaf;
    });
  }

  void match(const IValue& model, const IValue& value, c10::ArrayRef<Value*> otherwise, std::vector<Value*>& leaves) {
    if (const Refusal* refusal = unbox<Refusal>(value)) throw *refusal;
    if (haveOneType(model, value)) {
      distrustsStrides_ |= tensorIn(model) != nullptr && !hasStridesOf(*tensorIn(value), modelOf(model).toTensor());
      leaves.push_back(evaluator_.residue_.valueOf(value));
    } else if (isAbsent(value)) {
      forEachLeaf(model, [&](const IValue& leaf) {
        if (tensorIn(leaf) == nullptr && !isNumber(modelOf(leaf))) return;
        leaves.push_back(otherwise.empty() ? evaluator_.residue_.absentLike(leaf) : otherwise[leaves.size()]);
      });
    } else if (haveSameForm(model, value)) {
      evaluator_.lists_.freeze(value);
      const Stack values = childrenOf(value);
      for (size_t i = 0; const IValue& child : childrenOf(model)) match(child, values[i++], otherwise, leaves);
    } else if (!isSameLeaf(model, value)) {
      const std::string before = modelOf(model).isCapsule() ? "no value" : describe(modelOf(model));
      throw raggedRefusal(c10::str("one trip turns ", before, " into ", describe(modelOf(value))),
                          evaluator_.residue_.origin);
    }
  }

  Evaluator& evaluator_;
  const LoopState& loop_;
  std::vector<std::optional<IValue>> models_;      // For each value that changes: one with its type.
  std::vector<std::map<size_t, int64_t>> growth_;  // By dimension: what a trip adds to the size, at most.
  bool distrustsStrides_ = false;
};

Stack Evaluator::evaluateLoop(LoopState loop) {
  while (true) {
    requireUsable(loop.condition);
    const bool hasEnded = (loop.condition.isBool() && !loop.condition.toBool()) ||
                          (loop.trips.isInt() && loop.index >= loop.trips.toInt());
    if (hasEnded) return std::move(loop.carried);
    const bool isEntered = loop.condition.isBool() && loop.trips.isInt();
    if (auto results = tryRolling(loop, isEntered)) return std::move(*results);
    if (isEntered) {
      runOneTrip(loop);
      continue;
    }
    IValue goesOn = loop.trips.isInt() ? loop.condition : call(aten::lt, {loop.index, loop.trips});
    if (!loop.trips.isInt() && !loop.condition.isBool()) goesOn = call(aten::__and__, {goesOn, loop.condition});
    const auto continueLoop = [&] {
      LoopState rest = loop;
      runOneTrip(rest);
      return evaluateLoop(std::move(rest));
    };
    return branch(loop.node, goesOn, continueLoop, [&] { return loop.carried; });
  }
}

void Evaluator::runOneTrip(LoopState& loop) {
  if (loop.index >= options_.maxUnrolledTrips)
    throw Refusal("its types change from trip to trip, and it is too long to unroll");
  loop.carried.insert(loop.carried.begin(), loop.index++);
  loop.carried = evaluate(loop.node->blocks()[0], loop.carried);
  loop.condition = loop.carried[0];
  loop.carried.erase(loop.carried.begin());
}

std::optional<Stack> Evaluator::tryRolling(LoopState& loop, bool isEntered) {
  const int64_t remaining = loop.trips.isInt() ? loop.trips.toInt() - loop.index : INT64_MAX;
  const bool isCounted = remaining <= kMaxUnrolledTrips;
  const bool isUnrollable = isCounted || loop.index <= kMaxUncountedTrips;
  if (!loop.triesRolling && (isEntered || isUnrollable)) return std::nullopt;
  if (unrollsEagerly_ || isInFunction_) {
    const bool isWhile = loop.trips.isInt() && loop.trips.toInt() == INT64_MAX;
    if (loop.index == 0 || (isEntered && (isCounted || (isWhile && loop.index < kMaxUnrolledTrips))))
      return std::nullopt;
  }

  const Node* before = residue_.last();
  const size_t depth = lists_.depth();
  const size_t counters = counters_.size();
  std::optional<Stack> results;
  try {
    bool hasExit = false;
    results = rollWithLists(loop, hasExit);
    if (isEntered && !hasExit && remaining <= kShortLoopTrips && !mayBound(loop) &&
        weightOf(residue_.last()->blocks()[0]) * remaining <= kShortLoopWeight) {
      loop.triesRolling = false;
      results.reset();
    }
  } catch (const Refusal& refusal) {
    const bool hasSettled = loop.index >= kMaxSettlingTrips;
    if (refusal.cure != Refusal::Cure::Unrolling || (hasSettled && !isEntered && !isUnrollable)) throw;
    loop.triesRolling = !hasSettled;
    lists_.unwindTo(depth);
  }
  counters_.resize(counters);
  if (!results) residue_.rollBackTo(before);
  return results;
}

bool Evaluator::mayBound(const LoopState& loop) const {
  // Unrolled, a short loop that the data cannot end has no size that varies.
  const bool isCounted = loop.trips.isInt() && loop.trips.toInt() - loop.index <= kMaxUnrolledTrips &&
                         loop.condition.isBool() && isConstant(loop.node->blocks()[0]->outputs()[0]);
  return bounds_ && !isCounted;
}

std::optional<int64_t> Evaluator::mostTrips(const LoopState& loop) const {
  const Block* body = loop.node->blocks()[0];
  const std::function<double(const Value*)> startOf = [&](const Value* counter) {
    const Node* step = counter->node();
    if (step == body->param_node() && counter->offset() > 0) {
      const IValue& first = loop.carried[counter->offset() - 1];
      const Variable* tensor = tensorIn(first);
      const bool isWhole = tensor != nullptr ? !tensor->model.toTensor().is_floating_point() : modelOf(first).isInt();
      return isWhole ? intervalOf(first).low : -HUGE_VAL;
    }
    if (step->kind() == aten::add || step->kind() == aten::add_) return startOf(step->input(0));
    double start = -HUGE_VAL;
    for (const Value* choice : step->kind() == prim::If ? choicesOf(counter) : std::vector<Value*>())
      start = std::max(start, startOf(choice));
    return start;
  };
  // A counter is taken to gain at least 1 on each trip. If it does not, the bound fails its check.
  const std::function<double(const Value*)> limitIn = [&](const Value* condition) -> double {
    const Node* test = condition->node();
    if (isAbsent(condition) || torch::jit::constant_as<bool>(condition) == false) return 0;
    if (test->kind() == aten::__and__) return std::min(limitIn(test->input(0)), limitIn(test->input(1)));
    if (test->kind() == aten::Bool) return limitIn(test->input(0));
    if (test->kind() == prim::If) {
      const auto choices = choicesOf(condition);
      return std::max(std::min(limitIn(test->input(0)), limitIn(choices[0])), limitIn(choices[1]));
    }
    const bool isTest = test->kind() == aten::lt || test->kind() == aten::le;
    if (!isTest || !values_.contains(test->input(1))) return HUGE_VAL;
    return intervalOf(values_.at(test->input(1))).high - startOf(test->input(0)) + (test->kind() == aten::le ? 1 : 0);
  };
  const double trips =
      std::min(intervalOf(loop.trips).high - static_cast<double>(loop.index), limitIn(body->outputs()[0]));
  return trips <= kMaxBoundedTrips ? std::optional(static_cast<int64_t>(std::ceil(trips))) : std::nullopt;
}

std::optional<Stack> Evaluator::rollWithLists(LoopState loop, bool& hasExit) {
  const Stack given = loop.carried;
  for (size_t slot = 0; slot < given.size(); ++slot) {
    if (!hasOneName(given[slot], given, loop.node, /*countsUsesInside=*/true)) continue;
    loop.ownLists.insert(slot);
    loop.carried[slot] = withChildren(given[slot], childrenOf(given[slot]));  // A trial that fails must not freeze it.
  }
  while (true) {
    const Node* before = residue_.last();
    Carries carries(*this, loop);
    Stack changed;
    std::optional<Stack> results;
    while (changed.empty() && !(results = roll(loop, carries, hasExit, changed))) residue_.rollBackTo(before);
    for (const IValue& list : changed) {
      loop.grownLists.push_back(list);
      loop.carried.push_back(bounds_->asItems(list));
    }
    if (!results) continue;
    for (const IValue& list : loop.grownLists | std::views::reverse) {
      lists_.prepareChange(list);
      Lists::assign(list, childrenOf(torch::jit::pop(*results)));
    }
    for (const size_t slot : loop.ownLists) lists_.noteCreated((*results)[slot]);
    return results;
  }
}

std::optional<Stack> Evaluator::roll(LoopState& loop, Carries& carries, bool& hasExit, Stack& changedLists) {
  IValue remaining = loop.trips;
  if (loop.index > 0 && !remaining.isInt()) remaining = call(aten::sub, {remaining, loop.index});
  if (remaining.isInt() && remaining.toInt() != INT64_MAX) remaining = remaining.toInt() - loop.index;
  std::vector<Value*> inputs = carries.flatten(loop.carried);
  const bool distrustedStrides = carries.distrustsStrides();
  inputs.insert(inputs.begin(), {residue_.valueOf(remaining), residue_.valueOf(loop.condition)});
  Node* made = residue_.append(prim::Loop, inputs, inputs.size() - 2);
  Residue::copyMarks(loop.node, made);
  // The trip that is sure to run has been peeled off.
  if (loop.index > 0 && made->hasAttribute(cf::entered)) made->removeAttribute(cf::entered);
  Block* body = made->addBlock();
  while (body->inputs().size() + 1 < inputs.size()) body->addInput();
  const auto restore =
      c10::make_scope_exit([&, outer = std::exchange(residue_.block, body)] { residue_.block = outer; });

  const Stack current = carries.unflatten(body->inputs().slice(1));
  IValue counter = Residue::declare(body->inputs()[0], {.model = 0});
  if (loop.index > 0) counter = call(aten::add, {counter, loop.index});
  unbox<Variable>(counter)->interval = {0, intervalOf(loop.trips).high - 1};
  const auto firstList = current.end() - std::ssize(loop.grownLists);
  Stack next(current.begin(), firstList);
  next.insert(next.begin(), counter);
  counters_.push_back(counter);
  lists_.enter(/*isLoop=*/!mayBound(loop));
  if (bounds_) bounds_->forgetSelections();
  for (const size_t slot : loop.ownLists) {
    next[slot + 1] = withChildren(current[slot], childrenOf(current[slot]));
    lists_.noteCreated(next[slot + 1]);
  }
  try {
    for (auto rows = firstList; const IValue& list : loop.grownLists) {
      lists_.prepareChange(list);
      Lists::assign(list, childrenOf(*rows++));
    }
    next = evaluate(loop.node->blocks()[0], next);
    requireUsable(next[0]);
    for (const IValue& list : loop.grownLists) next.push_back(withChildren(list, childrenOf(list)));
  } catch (const Raises&) {
    next = current;
    next.insert(next.begin(), loop.condition);
  }
  for (const Lists::Change& change : lists_.leave()) {
    const auto isThisList = [&](const IValue& list) { return list.isSameIdentity(change.list); };
    if (std::ranges::none_of(loop.grownLists, isThisList)) changedLists.push_back(change.list);
  }
  counters_.pop_back();
  if (bounds_) bounds_->forgetSelections();
  if (!changedLists.empty()) return std::nullopt;

  const IValue condition = next[0];
  next.erase(next.begin());
  hasExit = !condition.isBool();
  const auto gainsName = [&](size_t slot) {
    const bool isUnchanged = isAbsent(next[slot]) || next[slot].isSameIdentity(current[slot]);
    return !isUnchanged && !hasOneName(next[slot], next, loop.node, /*countsUsesInside=*/true);
  };
  if (std::erase_if(loop.ownLists, gainsName) > 0 || carries.widen(next)) return std::nullopt;
  body->registerOutput(residue_.valueOf(condition));
  for (Value* leaf : carries.flatten(next, body->inputs().slice(1))) body->registerOutput(leaf);
  if (carries.distrustsStrides() != distrustedStrides) return std::nullopt;
  return carries.unflatten(made->outputs());
}

}  // namespace cfopt

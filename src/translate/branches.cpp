// An `if` on data: both sides are emitted, and their results are brought under one name.

#include "translate/evaluator.h"

namespace cfopt::translate {
namespace {

/// Two views of one buffer with more elements than this are merged by their offsets rather than copied.
constexpr int64_t kMaxCopiedView = 16;

/// Plans what each side must yield or copy, emits that, and then gives the merged values.
class Merge {
 public:
  /// Gives the merged value, once `emit` has run.
  using Result = std::function<IValue()>;

  Merge(Emitter& code, Lists& lists, const Node* node, size_t firstValue, Stack changedLists)
      : code_(code), lists_(lists), node_(node), firstValue_(firstValue), changedLists_(std::move(changedLists)) {}

  Result plan(const IValue& a, const IValue& b) {
    if (unbox<Absent>(a) != nullptr) return planAlone(b, 1);
    if (unbox<Absent>(b) != nullptr) return planAlone(a, 0);
    if (isSameLeaf(a, b) || unbox<Refusal>(a) != nullptr) return just(a);
    if (unbox<Refusal>(b) != nullptr) return just(b);
    if (a.isTensor() && b.isTensor()) return planTensors(a.toTensor(), b.toTensor());
    const IValue first = placeholderFor(a, 0);
    const IValue second = placeholderFor(b, 0);
    if (isNumber(first) && first.tagKind() == second.tagKind()) return planNumber({code_.number(a), code_.number(b)});
    if (!haveSameForm(a, b) || isChanged(a) || isChanged(b)) return mismatch(first, second);
    const Stack others = childrenOf(b);
    std::vector<Result> children;
    for (const IValue& child : childrenOf(a)) children.push_back(plan(child, others[children.size()]));
    lists_.freeze(a);
    lists_.freeze(b);
    return [a, children] { return withChildren(a, resolve(children)); };
  }

  void emit(Expr condition) {
    if (yields_.empty() && copies_.empty()) return;
    const auto emitSide = [&](size_t side) {
      for (const Copy& copy : copies_) code_.copy(code_.locate(copy.target), code_.locate(copy.sources[side]));
      return c10::fmap(yields_, [&](const auto& yield) { return yield[side]().value(); });
    };
    code_.builder().beginIf(condition.value());
    code_.builder().beginElse(emitSide(0));
    results_ = code_.builder().endIf(emitSide(1));
  }

  static Stack resolve(const std::vector<Result>& results) {
    return c10::fmap(results, [](const Result& result) { return result(); });
  }

 private:
  using Yield = std::array<std::function<Expr()>, 2>;
  struct Copy {
    at::Tensor target;
    std::array<at::Tensor, 2> sources;
  };

  static Result just(IValue value) {
    return [value = std::move(value)] { return value; };
  }

  bool isLocal(Expr expr) const {
    return std::cmp_greater_equal(expr.value(), firstValue_) && !code_.builder().isConstant(expr.value());
  }

  bool isChanged(const IValue& list) const {
    return std::ranges::any_of(changedLists_, [&](const IValue& changed) { return changed.isSameIdentity(list); });
  }

  bool holdsLocal(const IValue& value) const {
    if (isBranch(value)) {
      return !isChanged(value) &&
             std::ranges::any_of(childrenOf(value), [&](const IValue& x) { return holdsLocal(x); });
    }
    const Expr* number = unbox<Expr>(value);
    return value.isTensor() ? isLocal(code_.startOf(value.toTensor())) : number != nullptr && isLocal(*number);
  }

  Result mismatch(const IValue& a, const IValue& b) const {
    return just(box(Refusal(c10::str("one path gives ", describe(a), ", and another ", describe(b)),
                            Refusal::Cure::Unrolling, node_)));
  }

  std::function<Expr()> addYield(Yield yield) {
    yields_.push_back(std::move(yield));
    return [this, position = yields_.size() - 1] { return code_.wrap(results_[position]); };
  }

  Result planNumber(const std::array<Expr, 2>& sides) {
    if (sides[0].value() == sides[1].value()) return just(numberFrom(sides[0]));
    const auto merged = addYield({[=] { return sides[0]; }, [=] { return sides[1]; }});
    return [=] { return numberFrom(merged()); };
  }

  std::function<Expr()> offsetOf(const at::Tensor& tensor) {
    return [this, tensor] { return code_.locate(tensor).offset; };
  }

  Result planOffset(const at::Tensor& model, Yield offsets) {
    return [this, model, merged = addYield(std::move(offsets))] { return code_.movedTo(model, merged()); };
  }

  /// Only one side has the value. Memory outlives that side, but its scalars must be handed out.
  Result planAlone(const IValue& value, size_t side) {
    if (!holdsLocal(value)) return just(value);
    if (isBranch(value)) {
      lists_.freeze(value);
      const auto children = c10::fmap(childrenOf(value), [&](const IValue& child) { return planAlone(child, side); });
      return [value, children] { return withChildren(value, resolve(children)); };
    }
    if (value.isTensor()) {
      Yield offsets;
      offsets[side] = offsetOf(value.toTensor());
      offsets[1 - side] = [this] { return code_.index(0); };
      return planOffset(value.toTensor(), offsets);
    }
    const Expr own = code_.number(value);
    const Expr filler = Term(0).like(own);
    return side == 0 ? planNumber({own, filler}) : planNumber({filler, own});
  }

  Result planTensors(const at::Tensor& a, const at::Tensor& b) {
    if (a.sizes() != b.sizes() || a.dtype() != b.dtype()) return mismatch(a, b);
    if (code_.areSame(a, b)) return just(a);
    const int first = code_.bufferOf(a);
    const int second = code_.bufferOf(b);
    if (first == second && a.strides() == b.strides() && a.numel() > kMaxCopiedView) {
      return planOffset(a, {offsetOf(a), offsetOf(b)});
    }
    const at::Tensor target = at::empty_like(a);
    const int buffer = code_.adopt(target).buffer;
    code_.log(CopyEvent::Kind::Rename, buffer, first);
    code_.log(CopyEvent::Kind::MayRename, buffer, second);
    code_.factsOf(buffer).hasUncertainStrides = !code_.hasStridesOf(target, a) || !code_.hasStridesOf(target, b);
    copies_.push_back({target, {a, b}});
    return just(target);
  }

  Emitter& code_;
  Lists& lists_;
  const Node* node_;
  size_t firstValue_;  // The first that the sides made.
  Stack changedLists_;
  std::vector<Yield> yields_;
  std::vector<Copy> copies_;
  std::vector<kernel::Value> results_;
};

struct SideOutcome {
  std::optional<Stack> values;  // Unless it raises.
  Lists::Changes changes;

  IValue value(size_t position) const { return values ? values->at(position) : box(Absent()); }

  /// What the side leaves in `list`. `length` is for a side that raises.
  Stack elementsOf(const IValue& list, size_t length) const {
    if (!values) return Stack(length, box(Absent()));
    const auto found =
        std::ranges::find_if(changes, [&](const auto& change) { return change.list.isSameIdentity(list); });
    return found != changes.end() ? found->elements : childrenOf(list);
  }
};

}  // namespace

Stack Evaluator::evaluateIf(const Node* node, const IValue& condition) {
  const auto blocks = node->blocks();
  if (condition.isBool()) return evaluate(blocks[condition.toBool() ? 0 : 1]);
  const Expr isTrue = code_.number(condition);
  // An assertion needs no If.
  for (const size_t side : {0, 1}) {
    if (raiseIn(blocks[side]) == nullptr) continue;
    try {
      evaluate(blocks[side]);
    } catch (const Raises& raises) {
      code_.require(side == 0 ? !isTrue : isTrue, raises.statement);
    }
    return evaluate(blocks[1 - side]);
  }
  return branch(node, isTrue, [&] { return evaluate(blocks[0]); }, [&] { return evaluate(blocks[1]); });
}

Stack Evaluator::branch(const Node* node, Expr condition, Side ifTrue, Side ifFalse) {
  kernel::Builder& builder = code_.builder();
  const size_t firstValue = builder.valueCount();
  const int line = builder.line();
  const auto run = [&](Side side) {
    SideOutcome outcome;
    lists_.enter(false);
    try {
      outcome.values = side();
    } catch (const Raises& raises) {
      code_.require(code_.number(false), raises.statement);
    }
    outcome.changes = lists_.leave();
    return outcome;
  };
  builder.beginIf(condition.value());
  const SideOutcome first = run(ifTrue);
  builder.beginElse();
  const SideOutcome second = run(ifFalse);
  builder.endIf();
  builder.setLine(line);
  if (!first.values && !second.values) throw Raises();

  Stack changed;
  for (const SideOutcome* side : {&first, &second}) {
    for (const Lists::Change& change : side->changes) {
      const auto isThisList = [&](const IValue& list) { return list.isSameIdentity(change.list); };
      if (std::ranges::none_of(changed, isThisList)) changed.push_back(change.list);
    }
  }
  Merge merge(code_, lists_, node, firstValue, changed);
  const SideOutcome& survivor = first.values ? first : second;
  std::vector<std::vector<Merge::Result>> contents;
  for (const IValue& list : changed) {
    const size_t length = survivor.elementsOf(list, 0).size();
    const Stack ours = first.elementsOf(list, length);
    const Stack theirs = second.elementsOf(list, length);
    if (ours.size() != theirs.size()) {
      throw Refusal("the length of a list depends on the data; write into a tensor instead", Refusal::Cure::None, node);
    }
    contents.emplace_back();
    for (size_t i = 0; i < length; ++i) contents.back().push_back(merge.plan(ours[i], theirs[i]));
  }
  std::vector<Merge::Result> results;
  results.reserve(survivor.values->size());
  for (size_t i = 0; i < survivor.values->size(); ++i) results.push_back(merge.plan(first.value(i), second.value(i)));

  merge.emit(condition);
  for (size_t i = 0; i < changed.size(); ++i) Lists::assign(changed[i], Merge::resolve(contents[i]));
  return Merge::resolve(results);
}

}  // namespace cfopt::translate

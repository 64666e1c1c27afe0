// A loop stays a loop ("is rolled") where its carried values keep their types. Otherwise trips are peeled off its
// front.

#include "translate/evaluator.h"

namespace cfopt::translate {
namespace {

/// Peeling this many trips settles the type of any carried value that settles at all, in practice.
constexpr int64_t kMaxSettlingTrips = 2;
/// For loops that must be unrolled, although the data may end them early.
constexpr int64_t kMaxUnrolledTrips = 128;
/// A loop over a list has no trip count, so only unrolling it shows where it ends.
constexpr int64_t kMaxUncountedTrips = 32;
/// A counted loop that fits these is unrolled, so that its indices are constants.
constexpr int64_t kShortLoopTrips = 16;
constexpr int64_t kShortLoopValues = 768;

bool isAbsent(const IValue& value) {
  return unbox<Absent>(value) != nullptr;
}

}  // namespace

/// The homes of the carried values. Each is taken to stay as it is, until a trial shows otherwise.
class Evaluator::Carries {
 public:
  Carries(Evaluator& evaluator, const LoopState& loop)
      : evaluator_(evaluator), code_(evaluator.code_), loop_(loop), models_(loop.carried.size()) {
    for (size_t i = 0; i < models_.size(); ++i) {
      const bool isLeaf = loop.carried[i].isTensor() || isNumber(placeholderFor(loop.carried[i], 0));
      if (isLeaf && evaluator.changingCarries_.contains(loop.node->output(i))) models_[i] = loop.carried[i];
    }
  }

  /// Makes the homes and fills them. Gives the numbers that the kernel's loop is to carry.
  Exprs prepare() {
    homes_.clear();
    for (const auto& model : models_) homes_.push_back(model ? makeHome(*model) : IValue());
    return assign(loop_.carried);
  }

  /// The carried values, given the numbers among them.
  Stack current(c10::ArrayRef<Expr> numbers) const {
    Stack values = loop_.carried;
    const Expr* next = numbers.begin();
    for (size_t i = 0; i < values.size(); ++i) {
      if (!models_[i]) continue;
      values[i] = mapLeaves(homes_[i], [&](const IValue& leaf) { return isNumber(leaf) ? box(*next++) : leaf; });
    }
    return values;
  }

  /// Whether `next` shows that the trial assumed too much. If so, the next trial assumes less.
  bool widen(const Stack& next) {
    bool widened = false;
    for (size_t i = 0; i < next.size(); ++i) {
      if (models_[i] || isUnchanged(loop_.carried[i], next[i])) continue;
      models_[i] = isAbsent(loop_.carried[i]) ? next[i] : loop_.carried[i];
      models_[i] = mapLeaves(*models_[i], [](const IValue& leaf) { return placeholderFor(leaf, 0); });
      evaluator_.changingCarries_.insert(loop_.node->output(i));
      widened = true;
    }
    return widened;
  }

  /// Copies tensors to their homes, all at once, and gives the numbers.
  Exprs assign(const Stack& values) {
    numbers_.clear();
    moves_.clear();
    for (size_t i = 0; i < values.size(); ++i) {
      if (models_[i]) match(homes_[i], values[i]);
    }
    for (Move& move : moves_) {
      const auto overwrites = [&](const Move& other) {
        return code_.bufferOf(other.home) == code_.bufferOf(move.source);
      };
      if (std::ranges::none_of(moves_, overwrites)) continue;
      const at::Tensor staged = at::empty_like(move.source);
      code_.adopt(staged);
      perform({staged, std::exchange(move.source, staged)});
    }
    for (const Move& move : moves_) perform(move);
    return numbers_;
  }

  /// Whether a home was trusted to have the strides of the original's tensor, and turned out not to.
  bool takeStrideSurprise() { return std::exchange(hasStrideSurprise_, false); }

 private:
  struct Move {
    at::Tensor home;
    at::Tensor source;
  };

  bool isUnchanged(const IValue& before, const IValue& after) const {
    if (isSameLeaf(before, after) || isAbsent(after)) return true;
    if (before.isTensor() && after.isTensor()) return code_.areSame(before.toTensor(), after.toTensor());
    const Expr* first = unbox<Expr>(before);
    const Expr* second = unbox<Expr>(after);
    return first != nullptr && second != nullptr && first->value() == second->value();
  }

  IValue makeHome(const IValue& model) {
    return mapLeaves(model, [&](const IValue& leaf) -> IValue {
      if (!leaf.isTensor()) return placeholderFor(leaf, 0);
      const at::Tensor home = at::empty_like(leaf.toTensor());
      code_.factsOf(code_.adopt(home).buffer).hasUncertainStrides = distrustsStrides_;
      return home;
    });
  }

  void match(const IValue& home, const IValue& value) {
    if (isAbsent(value)) {
      return forEachLeaf(home, [&](const IValue& leaf) {
        if (isNumber(leaf)) numbers_.push_back(code_.number(leaf));
      });
    }
    if (const Refusal* refusal = unbox<Refusal>(value)) throw *refusal;
    const IValue known = placeholderFor(value, 0);
    if (isNumber(home) && home.tagKind() == known.tagKind()) return numbers_.push_back(code_.number(value));
    if (home.isTensor() && value.isTensor() && home.toTensor().is_same_size(value.toTensor()) &&
        home.toTensor().dtype() == value.toTensor().dtype()) {
      return addMove({home.toTensor(), value.toTensor()});
    }
    if (haveSameForm(home, value)) {
      evaluator_.lists_.freeze(value);
      const Stack homes = childrenOf(home);
      const Stack values = childrenOf(value);
      for (size_t i = 0; i < homes.size(); ++i) match(homes[i], values[i]);
    } else if (!isSameLeaf(home, value)) {
      const std::string before = home.isCapsule() ? "no value" : describe(home);
      throw Refusal(c10::str("one trip turns ", before, " into ", describe(known)), Refusal::Cure::Unrolling,
                    loop_.node);
    }
  }

  void addMove(Move move) {
    if (code_.areSame(move.home, move.source)) return;
    if (!distrustsStrides_ && !code_.hasStridesOf(move.home, move.source))
      distrustsStrides_ = hasStrideSurprise_ = true;
    moves_.push_back(std::move(move));
  }

  void perform(const Move& move) {
    code_.log(CopyEvent::Kind::Rename, code_.bufferOf(move.home), code_.bufferOf(move.source));
    code_.copy(code_.locate(move.home), code_.locate(move.source));
  }

  Evaluator& evaluator_;
  Emitter& code_;
  const LoopState& loop_;
  std::vector<std::optional<IValue>> models_;  // For each value that changes: one with its type.
  Stack homes_;
  Exprs numbers_;
  std::vector<Move> moves_;
  bool distrustsStrides_ = false;
  bool hasStrideSurprise_ = false;
};

Stack Evaluator::evaluateLoop(LoopState loop) {
  while (true) {
    requireUsable(loop.condition);
    const Expr goesOn = code_.number(loop.condition) & (loop.index < code_.number(loop.trips));
    if (goesOn.known() == 0) return std::move(loop.carried);
    if (auto results = tryRolling(loop, goesOn.known() == 1)) return std::move(*results);
    if (goesOn.known() == 1) {
      runOneTrip(loop);
      continue;
    }
    const auto continueLoop = [&] {
      LoopState rest = loop;
      runOneTrip(rest);
      return evaluateLoop(std::move(rest));
    };
    return branch(loop.node, goesOn, continueLoop, [&] { return loop.carried; });
  }
}

void Evaluator::runOneTrip(LoopState& loop) {
  loop.carried.insert(loop.carried.begin(), loop.index++);
  loop.carried = evaluate(loop.node->blocks()[0], loop.carried);
  loop.condition = loop.carried[0];
  loop.carried.erase(loop.carried.begin());
  code_.setNode(loop.node);
}

std::optional<Stack> Evaluator::tryRolling(LoopState& loop, bool isEntered) {
  const int64_t remaining = loop.trips.isInt() ? loop.trips.toInt() - loop.index : INT64_MAX;
  const bool isCounted = remaining <= kMaxUnrolledTrips;
  const bool isUnrollable = isCounted || loop.index <= kMaxUncountedTrips;
  if (!loop.triesRolling && (isEntered || isUnrollable)) return std::nullopt;
  if (unrollsEagerly_) {
    const bool isWhile = loop.trips.isInt() && loop.trips.toInt() == kernel::kUnboundedTrips;
    if (loop.index == 0 || (isEntered && (isCounted || (isWhile && loop.index < kMaxUnrolledTrips))))
      return std::nullopt;
  }

  const Emitter::State before = code_.checkpoint();
  const size_t depth = lists_.depth();
  const size_t counters = counters_.size();
  std::optional<Stack> results;
  try {
    Carries carries(*this, loop);
    bool hasExit = false;
    while (!(results = roll(loop, carries, hasExit))) code_.restore(before);
    const auto size = static_cast<int64_t>(code_.builder().valueCount() - before.builder.valueCount());
    if (isEntered && !hasExit && remaining <= kShortLoopTrips && size * remaining <= kShortLoopValues) {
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
  if (!results) code_.restore(before);
  return results;
}

std::optional<Stack> Evaluator::roll(const LoopState& loop, Carries& carries, bool& hasExit) {
  const Exprs initial = carries.prepare();
  const Expr trips = code_.number(loop.trips);
  const bool isUnbounded = trips.known() == kernel::kUnboundedTrips;
  const Expr remaining = isUnbounded || loop.index == 0 ? trips : max(trips, loop.index) - loop.index;
  const Exprs parameters = code_.beginLoop(remaining, code_.number(loop.condition), initial);
  const Stack current = carries.current(c10::ArrayRef(parameters).slice(1));

  Stack next = current;
  const Expr counter = parameters[0] + loop.index;
  next.insert(next.begin(), numberFrom(counter));
  counters_.push_back(counter.value());
  lists_.enter(true);
  try {
    next = evaluate(loop.node->blocks()[0], next);
    requireUsable(next[0]);
  } catch (const Raises& raises) {
    code_.require(code_.number(false), raises.statement);
    next = current;
    next.insert(next.begin(), false);
  }
  lists_.leave();
  counters_.pop_back();
  code_.setNode(loop.node);

  const IValue condition = next[0];
  next.erase(next.begin());
  hasExit = !condition.isBool();
  if (carries.widen(next)) return std::nullopt;
  const Exprs numbers = carries.assign(next);
  if (carries.takeStrideSurprise()) return std::nullopt;
  return carries.current(code_.endLoop(code_.number(condition), numbers));
}

}  // namespace cfopt::translate

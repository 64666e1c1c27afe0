#include "kernel/analysis/ranges.h"

#include <algorithm>
#include <bit>

namespace cfopt::kernel {
namespace {

// Each sweep is sound by itself, and takes the bounds of loop parameters from the one before.
constexpr int kRangeSweeps = 3;
constexpr int64_t kSmallBound = 1 << 30;
constexpr int kDeepestStepSearch = 8;

using Wide = __int128;

Range everything(Type type) {
  if (type == Type::Bool) return {0, 1};
  return type == Type::I32 ? Range{INT32_MIN, INT32_MAX} : Range{INT64_MIN, INT64_MAX};
}

Range everythingIn(Storage storage) {
  if (storage == Storage::U8) return {0, UINT8_MAX};
  if (storage == Storage::I8) return {INT8_MIN, INT8_MAX};
  return storage == Storage::I16 ? Range{INT16_MIN, INT16_MAX} : everything(loadedType(storage));
}

/// The bounds of `extremes`, unless one of them wraps.
Range spanning(Type type, std::initializer_list<Wide> extremes) {
  const Range all = everything(type);
  const auto [low, high] = std::minmax(extremes);
  return low < all.low || high > all.high ? all : Range{static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Range hull(Range a, Range b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

Range truthRange(bool always, bool never) {
  return {always ? 1 : 0, never ? 0 : 1};
}

Range ofBits(Op op, Type type, Range a, Range b) {
  if (type == Type::Bool && op == Op::And) return {a.low & b.low, a.high & b.high};
  if (type == Type::Bool && op == Op::Or) return {a.low | b.low, a.high | b.high};
  if (op == Op::And && (a.low >= 0 || b.low >= 0)) {
    return {0, std::min(a.low >= 0 ? a.high : INT64_MAX, b.low >= 0 ? b.high : INT64_MAX)};
  }
  const int width = std::bit_width(static_cast<uint64_t>(std::max({a.high, b.high, ~a.low, ~b.low})));
  const Wide limit = Wide{1} << width;
  return spanning(type, {a.low >= 0 && b.low >= 0 ? 0 : -limit, limit - 1});
}

Range ofArithmetic(Op op, Type type, Range a, Range b) {
  const Wide low = a.low, high = a.high;
  const bool validShift = b.within(0, type == Type::I32 ? 31 : 63);
  switch (op) {
    case Op::Add:
      return spanning(type, {low + b.low, high + b.high});
    case Op::Sub:
      return spanning(type, {low - b.high, high - b.low});
    case Op::Mul:
      return spanning(type, {low * b.low, low * b.high, high * b.low, high * b.high});
    case Op::Neg:
      return spanning(type, {-low, -high});
    case Op::Not:
      return type == Type::Bool ? Range{1 - a.high, 1 - a.low} : Range{~a.high, ~a.low};
    case Op::Abs:
      return spanning(type, {std::max({Wide{0}, low, -high}), std::max(-low, high)});
    case Op::Min:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::Max:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::Div:
      return b.low > 0 ? spanning(type, {low / b.low, low / b.high, high / b.low, high / b.high}) : everything(type);
    case Op::Rem:
      if (b.low <= 0) return everything(type);
      return {std::clamp<int64_t>(a.low, 1 - b.high, 0), std::clamp<int64_t>(a.high, 0, b.high - 1)};
    case Op::Shl:
      return validShift ? spanning(type, {low << b.low, low << b.high, high << b.low, high << b.high})
                        : everything(type);
    case Op::Shr:
      return validShift ? spanning(type, {low >> b.low, low >> b.high, high >> b.low, high >> b.high})
                        : everything(type);
    case Op::Eq:
      return truthRange(false, a.high < b.low || b.high < a.low);
    case Op::Ne:
      return truthRange(a.high < b.low || b.high < a.low, false);
    case Op::Lt:
      return truthRange(a.high < b.low, a.low >= b.high);
    case Op::Le:
      return truthRange(a.high <= b.low, a.low > b.high);
    default:
      return ofBits(op, type, a, b);
  }
}

}  // namespace

Ranges::Ranges(const Kernel& kernel, const Definitions& definitions) : kernel_(kernel), definitions_(definitions) {
  for (const Type type : kernel.types) ranges_.push_back(everything(type));
  for (int sweep = 0; sweep < kRangeSweeps; ++sweep) {
    guesses_ = sweep == 1;
    visit(kernel.body);
  }
}

int64_t Ranges::mostTrips(const Instruction& loop) const {
  return of(loop.blocks[0].parameters[0]).high + 1;
}

bool Ranges::isInBounds(const Instruction& access) const {
  return of(access.operands[0]).within(0, kernel_.buffers[bufferOf(access)].size - 1);
}

void Ranges::visit(const Block& block) {
  for (const Instruction& instruction : block.instructions) {
    for (const Block& inner : instruction.blocks) visit(inner);
    if (instruction.op == Op::Loop) {
      visitLoop(instruction);
      if (guesses_) guessBounds(instruction);
    } else if (instruction.op == Op::If) {
      for (size_t i = 0; i < instruction.results.size(); ++i) {
        ranges_[instruction.results[i]] =
            hull(of(instruction.blocks[0].yields[i]), of(instruction.blocks[1].yields[i]));
      }
    } else if (!instruction.results.empty() && !isFloat(kernel_.types[instruction.results[0]])) {
      ranges_[instruction.results[0]] = evaluate(instruction);
    }
  }
}

Range Ranges::evaluate(const Instruction& instruction) const {
  const Type type = kernel_.types[instruction.results[0]];
  const std::vector<Value>& operands = instruction.operands;
  if (instruction.op == Op::Constant) return {instruction.immediate, instruction.immediate};
  if (instruction.op == Op::Load) return everythingIn(kernel_.buffers[bufferOf(instruction)].storage);
  if (instruction.op == Op::Narrow) return everythingIn(static_cast<Storage>(instruction.immediate));
  if (instruction.op == Op::Highest) return of(operands[0]);
  if (instruction.op == Op::Select) return hull(of(operands[1]), of(operands[2]));
  if (isFloat(kernel_.types[operands[0]])) return everything(type);
  if (instruction.op == Op::Cast) return spanning(type, {of(operands[0]).low, of(operands[0]).high});
  return ofArithmetic(instruction.op, type, of(operands[0]), of(operands.back()));
}

/// The bounds of `value - parameter`, if `value` is the parameter plus small amounts.
std::optional<Range> Ranges::stepOf(Value value, Value parameter, int depth) const {
  if (value == parameter) return Range{0, 0};
  const Instruction* definition = definitions_.of(value);
  if (definition == nullptr || depth == kDeepestStepSearch) return std::nullopt;
  const auto either = [&](Value x, Value y) -> std::optional<Range> {
    const auto first = stepOf(x, parameter, depth + 1), second = first ? stepOf(y, parameter, depth + 1) : first;
    return second ? std::optional(hull(*first, *second)) : std::nullopt;
  };
  const std::vector<Value>& operands = definition->operands;
  if (definition->op == Op::Select) return either(operands[1], operands[2]);
  if (definition->op == Op::If) {
    const auto position = std::ranges::find(definition->results, value) - definition->results.begin();
    return either(definition->blocks[0].yields[position], definition->blocks[1].yields[position]);
  }
  if (definition->op != Op::Add) return std::nullopt;
  for (const int side : {0, 1}) {
    const Range amount = of(operands[1 - side]);
    const auto step = amount.fitsI32() ? stepOf(operands[side], parameter, depth + 1) : std::nullopt;
    if (step) return Range{step->low + amount.low, step->high + amount.high};
  }
  return std::nullopt;
}

/// The bounds of a value at the end of a trip that is not the last.
Range Ranges::whileContinuing(const Instruction& loop, Value yield) const {
  const auto known = definitions_.implications(loop.blocks[0].yields[0], true);
  const Value resolved = definitions_.resolve(known, yield);
  Range range = of(resolved);
  for (const auto& [condition, holds] : known) {
    const Instruction* test = definitions_.of(condition);
    if (test == nullptr || (test->op != Op::Lt && test->op != Op::Le)) continue;
    const Value lesser = test->operands[holds ? 0 : 1], greater = test->operands[holds ? 1 : 0];
    const int gap = (test->op == Op::Lt) == holds ? 1 : 0;
    if ((lesser == resolved || lesser == yield) && of(greater).high > range.low) {
      range.high = std::min(range.high, of(greater).high - gap);
    }
    if ((greater == resolved || greater == yield) && of(lesser).low < range.high) {
      range.low = std::max(range.low, of(lesser).low + gap);
    }
  }
  return range;
}

void Ranges::visitLoop(const Instruction& loop) {
  const Block& body = loop.blocks[0];
  const auto known = definitions_.implications(body.yields[0], true);
  Wide lastIndex = std::max<int64_t>(of(loop.operands[0]).high, 1) - 1;
  // A counter that the condition bounds limits the trips, which then bound every other counter.
  for (const bool tripsAreKnown : {false, true}) {
    for (size_t i = 0; i < loop.results.size(); ++i) {
      const Value parameter = body.parameters[i + 1], yield = body.yields[i + 1];
      const Type type = kernel_.types[parameter];
      if (!isInteger(type)) continue;
      const Range initial = of(loop.operands[i + 2]);
      Range range = hull(initial, whileContinuing(loop, yield));
      if (const auto step = stepOf(definitions_.resolve(known, yield), parameter, 0)) {
        if (step->low >= 0 && Wide{range.high} + step->high <= everything(type).high) {
          range.low = initial.low;
          if (step->low > 0) lastIndex = std::min(lastIndex, (Wide{range.high} - range.low) / step->low);
        }
        if (tripsAreKnown) {
          const Range reach = spanning(type, {initial.low + lastIndex * std::min<int64_t>(step->low, 0),
                                              initial.high + lastIndex * std::max<int64_t>(step->high, 0)});
          range = {std::max(range.low, reach.low), std::min(range.high, reach.high)};
        }
      }
      ranges_[parameter] = range;
      ranges_[loop.results[i]] = hull(initial, of(yield));
    }
  }
  ranges_[body.parameters[0]] = {0, static_cast<int64_t>(lastIndex)};
}

// Positions that chase one another, as in a bisection, tend to stay between the values that they start from. So assume
// that, and keep the assumption if a trip preserves it.
void Ranges::guessBounds(const Instruction& loop) {
  const Block& body = loop.blocks[0];
  std::vector<size_t> guessed;
  std::optional<Range> starts;
  for (size_t i = 0; i < loop.results.size(); ++i) {
    const Range initial = of(loop.operands[i + 2]);
    if (!isInteger(kernel_.types[loop.results[i]]) || !initial.within(-kSmallBound, kSmallBound)) continue;
    starts = hull(starts.value_or(initial), initial);
    if (!of(body.parameters[i + 1]).within(-kSmallBound, kSmallBound)) guessed.push_back(i);
  }
  if (guessed.empty()) return;
  const std::vector<Range> proven = ranges_;
  guesses_ = false;
  while (!guessed.empty()) {
    for (const size_t i : guessed) {
      Range& range = ranges_[body.parameters[i + 1]];
      if (range.low < -kSmallBound) range.low = starts->low;
      if (range.high > kSmallBound) range.high = starts->high;
    }
    // Twice, since the loops inside take their bounds from the sweep before.
    visit(body);
    visit(body);
    const auto isBroken = [&](size_t i) {
      const Range assumed = of(body.parameters[i + 1]);
      return !whileContinuing(loop, body.yields[i + 1]).within(assumed.low, assumed.high);
    };
    if (std::erase_if(guessed, isBroken) == 0) break;
    ranges_ = proven;
  }
  guesses_ = true;
  visitLoop(loop);
}

}  // namespace cfopt::kernel

#include "kernel/identities.h"

#include <cmath>

namespace cfopt::kernel {
namespace {

class Identities {
 public:
  Identities(Builder& builder, const Builder::Expression& expression)
      : build_(builder),
        op_(expression.op),
        type_(expression.type),
        immediate_(expression.immediate),
        a_(expression.operands[0]),
        b_(expression.operands[1]),
        c_(expression.operands[2]) {}

  std::optional<Value> find() {
    if (op_ == Op::Select) return ofSelect();
    if (op_ == Op::Cast) return ofCast();
    if (op_ == Op::Bitcast) return build_.is(a_, op_) ? std::optional(operand(a_, 0)) : std::nullopt;
    if (op_ == Op::Narrow) return ofNarrow();
    if (isComparison(op_)) return ofComparison();
    if ((op_ == Op::Neg || op_ == Op::Not) && build_.is(a_, op_)) return operand(a_, 0);
    if (op_ == Op::Abs && (build_.is(a_, Op::Abs) || build_.is(a_, Op::Neg))) return build_.apply(op_, operand(a_, 0));
    if ((op_ == Op::Min || op_ == Op::Max || op_ == Op::And || op_ == Op::Or) && a_ == b_) return a_;
    if (type_ == Type::Bool) return ofLogic();
    return isFloat(type_) ? ofReals() : ofIntegers();
  }

 private:
  Value operand(Value value, int index) const { return build_.expressionOf(value).operands.at(index); }
  bool negates(Value x, Value y) const {
    return (build_.is(x, Op::Not) && operand(x, 0) == y) || (build_.is(y, Op::Not) && operand(y, 0) == x);
  }
  Value negation(Value value) { return build_.apply(Op::Not, value); }

  /// What `value` was cast from, if that is of type `from`.
  std::optional<Value> castFrom(Type from, Value value) const {
    if (build_.is(value, Op::Cast) && build_.typeOf(operand(value, 0)) == from) return operand(value, 0);
    return std::nullopt;
  }

  /// `value` as the type `narrow`, if it was widened from that or is a constant that fits.
  std::optional<Value> unwidened(Type narrow, Value value) {
    if (!build_.isConstant(value)) return castFrom(narrow, value);
    const Value narrowed = build_.cast(narrow, value);
    return build_.cast(build_.typeOf(value), narrowed) == value ? std::optional(narrowed) : std::nullopt;
  }

  /// What `value` is, given that `condition` has the value `holds`.
  Value given(Value condition, bool holds, Value value) {
    if (value == condition) return build_.boolean(holds);
    if (negates(value, condition)) return build_.boolean(!holds);
    if (!build_.is(value, Op::Select)) return value;
    const Value inner = operand(value, 0);
    if (inner == condition) return operand(value, holds ? 1 : 2);
    const bool decidesParts = build_.is(condition, holds ? Op::And : Op::Or);
    if (decidesParts && (operand(condition, 0) == inner || operand(condition, 1) == inner)) {
      return operand(value, holds ? 1 : 2);
    }
    return value;
  }

  std::optional<Value> ofSelect() {
    if (const auto known = build_.integerOf(a_)) return *known != 0 ? b_ : c_;
    if (b_ == c_) return b_;
    if (build_.is(a_, Op::Not)) return build_.select(operand(a_, 0), c_, b_);
    const Value ifTrue = given(a_, true, b_), ifFalse = given(a_, false, c_);
    if (ifTrue != b_ || ifFalse != c_) return build_.select(a_, ifTrue, ifFalse);
    if (type_ == Type::Bool) {
      if (build_.integerOf(b_) == 1) return build_.apply(Op::Or, a_, c_);
      if (build_.integerOf(c_) == 0) return build_.apply(Op::And, a_, b_);
      if (build_.integerOf(b_) == 0) return build_.apply(Op::And, negation(a_), c_);
      if (build_.integerOf(c_) == 1) return build_.apply(Op::Or, negation(a_), b_);
    }
    if (build_.is(b_, Op::Select) && operand(b_, 2) == c_) {
      return build_.select(build_.apply(Op::And, a_, operand(b_, 0)), operand(b_, 1), c_);
    }
    if (build_.is(c_, Op::Select) && operand(c_, 1) == b_) {
      return build_.select(build_.apply(Op::Or, a_, operand(c_, 0)), b_, operand(c_, 2));
    }
    return std::nullopt;
  }

  std::optional<Value> ofCast() {
    const Type from = build_.typeOf(a_);
    if (from == type_) return a_;
    if (type_ == Type::Bool) return build_.apply(Op::Ne, a_, build_.integer(from, 0));
    if (build_.is(a_, Op::Cast)) {
      const Value source = operand(a_, 0);
      const Type first = build_.typeOf(source);
      const bool keptValue = first == Type::Bool || (first == Type::F32 && from == Type::F64) ||
                             (first == Type::I32 && (from == Type::I64 || (from == Type::F64 && isFloat(type_))));
      if (keptValue) return build_.cast(type_, source);
    }
    if (build_.is(a_, Op::Select) && build_.isConstant(operand(a_, 1)) && build_.isConstant(operand(a_, 2))) {
      return build_.select(operand(a_, 0), build_.cast(type_, operand(a_, 1)), build_.cast(type_, operand(a_, 2)));
    }
    return std::nullopt;
  }

  std::optional<Value> ofNarrow() {
    const bool again = build_.is(a_, Op::Narrow) && build_.expressionOf(a_).immediate == immediate_;
    return again || static_cast<Storage>(immediate_) == storageOf(type_) ? std::optional(a_) : std::nullopt;
  }

  std::optional<Value> ofComparison() {
    const Type compared = build_.typeOf(a_);
    if (compared == Type::Bool) {
      if (op_ == Op::Lt || op_ == Op::Le) return build_.apply(op_ == Op::Lt ? Op::And : Op::Or, negation(a_), b_);
      const Value differ = build_.apply(Op::Xor, a_, b_);
      return op_ == Op::Ne ? differ : negation(differ);
    }
    if (a_ == b_ && isInteger(compared)) return build_.boolean(op_ == Op::Eq || op_ == Op::Le);
    if (build_.isConstant(b_) && build_.is(a_, Op::Select) && build_.isConstant(operand(a_, 1)) &&
        build_.isConstant(operand(a_, 2))) {
      return build_.select(operand(a_, 0), build_.apply(op_, operand(a_, 1), b_),
                           build_.apply(op_, operand(a_, 2), b_));
    }
    if (!build_.is(a_, Op::Cast) && !build_.is(b_, Op::Cast)) return std::nullopt;
    for (const Type narrow : {Type::Bool, isFloat(compared) ? Type::F32 : Type::I32}) {
      if (narrow == compared) continue;
      const auto x = unwidened(narrow, a_), y = unwidened(narrow, b_);
      if (x && y) return build_.apply(op_, *x, *y);
    }
    return std::nullopt;
  }

  std::optional<Value> ofLogic() {
    if (op_ == Op::Min || op_ == Op::Max) return build_.apply(op_ == Op::Min ? Op::And : Op::Or, a_, b_);
    if (op_ == Op::Not) return std::nullopt;
    const auto known = build_.integerOf(b_);
    if (op_ == Op::Xor) {
      if (known) return *known != 0 ? negation(a_) : a_;
      return a_ == b_ ? std::optional(build_.boolean(false)) : std::nullopt;
    }
    const bool absorbing = op_ == Op::Or;
    if (known) return (*known != 0) == absorbing ? b_ : a_;
    if (negates(a_, b_)) return build_.boolean(absorbing);
    for (const auto& [x, y] : {std::pair(a_, b_), std::pair(b_, a_)}) {
      if (!build_.is(y, Op::And) && !build_.is(y, Op::Or)) continue;
      for (const int side : {0, 1}) {
        if (operand(y, side) == x) return build_.is(y, op_) ? y : x;
        if (!negates(operand(y, side), x)) continue;
        return build_.is(y, op_) ? build_.boolean(absorbing) : build_.apply(op_, x, operand(y, 1 - side));
      }
    }
    return std::nullopt;
  }

  std::optional<Value> ofIntegers() {
    if (b_ < 0) return std::nullopt;
    if (a_ == b_ && (op_ == Op::Sub || op_ == Op::Xor)) return build_.integer(type_, 0);
    const auto known = build_.integerOf(b_);
    if (!known) return std::nullopt;
    if (op_ == Op::Sub) return build_.apply(Op::Add, a_, build_.apply(Op::Neg, b_));
    if (*known == 0 && (op_ == Op::Mul || op_ == Op::And)) return b_;
    if (*known == 0 && (op_ == Op::Add || op_ == Op::Or || op_ == Op::Xor || op_ == Op::Shl || op_ == Op::Shr))
      return a_;
    if (*known == 1 && (op_ == Op::Mul || op_ == Op::Div)) return a_;
    if (*known == 1 && op_ == Op::Rem) return build_.integer(type_, 0);
    if (*known == -1 && op_ == Op::And) return a_;
    if ((op_ == Op::Add || op_ == Op::Mul) && build_.is(a_, op_) && build_.isConstant(operand(a_, 1))) {
      return build_.apply(op_, operand(a_, 0), build_.apply(op_, operand(a_, 1), b_));
    }
    return std::nullopt;
  }

  bool isNegativeZero(Value value) const { return build_.realOf(value) == 0 && std::signbit(*build_.realOf(value)); }

  std::optional<Value> ofReals() {
    if (b_ < 0) return std::nullopt;
    if (op_ == Op::Add && build_.is(b_, Op::Neg)) return build_.apply(Op::Sub, a_, operand(b_, 0));
    if (op_ == Op::Add && build_.is(a_, Op::Neg)) return build_.apply(Op::Sub, b_, operand(a_, 0));
    if (op_ == Op::Sub && build_.is(b_, Op::Neg)) return build_.apply(Op::Add, a_, operand(b_, 0));
    if (op_ == Op::Sub && isNegativeZero(a_)) return build_.apply(Op::Neg, b_);
    if (op_ == Op::Fma && isNegativeZero(c_)) return build_.apply(Op::Mul, a_, b_);
    const auto known = build_.realOf(b_);
    if (!known) return std::nullopt;
    if (*known == 1 && (op_ == Op::Mul || op_ == Op::Div || op_ == Op::Pow)) return a_;
    if (*known == 1 && op_ == Op::Fma) return build_.apply(Op::Add, a_, c_);
    if (*known == -1 && op_ == Op::Mul) return build_.apply(Op::Neg, a_);
    if (*known == 0 && op_ == (std::signbit(*known) ? Op::Add : Op::Sub)) return a_;
    if (*known == 2 && op_ == Op::Pow) return build_.apply(Op::Mul, a_, a_);
    int exponent = 0;
    if (op_ == Op::Div && std::abs(std::frexp(*known, &exponent)) == 0.5 && std::abs(exponent) < 100) {
      return build_.apply(Op::Mul, a_, build_.real(type_, 1 / *known));
    }
    return std::nullopt;
  }

  Builder& build_;
  Op op_;
  Type type_;
  int64_t immediate_;
  Value a_, b_, c_;
};

}  // namespace

std::optional<Value> applyIdentities(Builder& builder, const Builder::Expression& expression) {
  return Identities(builder, expression).find();
}

}  // namespace cfopt::kernel

// Kernel values with C++ operators, so that a formula reads as one.
#pragma once

#include <variant>

#include "kernel/builder.h"

namespace cfopt::kernel {

class Expr {
 public:
  Expr() = default;
  Expr(Builder& builder, Value value) : builder_(&builder), value_(value) {}

  Builder& builder() const { return *builder_; }
  Value value() const { return value_; }
  Type type() const { return builder_->typeOf(value_); }
  bool isFloat() const { return kernel::isFloat(type()); }
  /// The value of a constant that is not a float.
  std::optional<int64_t> known() const { return builder_->integerOf(value_); }

  Expr to(Type type) const { return type == this->type() ? *this : Expr(*builder_, builder_->cast(type, value_)); }
  /// For the element types of a front end, which defines it.
  template <class Dtype>
  Expr to(Dtype dtype) const;
  Expr bitcast() const { return {*builder_, builder_->bitcast(value_)}; }

  /// A constant of the same type, and what that rounds away.
  Expr constant(long double number) const;
  long double remainderOf(long double number) const { return number - rounded(number); }

  bool isDouble() const { return type() == Type::F64 || type() == Type::I64; }
  /// Picks by precision.
  template <class T>
  T by(T single, T twice) const {
    return isDouble() ? twice : single;
  }
  int fractionBits() const { return by(23, 52); }
  int bias() const { return by(127, 1023); }

 private:
  double rounded(long double number) const;

  Builder* builder_ = nullptr;
  Value value_ = -1;
};

/// An Expr, or a literal that takes the type of the other operand.
class Term {
 public:
  Term(Expr expr) : value_(expr) {}
  Term(std::integral auto literal) : value_(static_cast<int64_t>(literal)) {}
  Term(std::floating_point auto literal) : value_(static_cast<long double>(literal)) {}

  const Expr* expr() const { return std::get_if<Expr>(&value_); }
  Expr like(const Expr& other) const;

 private:
  std::variant<Expr, int64_t, long double> value_;
};

Expr apply(Op op, Expr x);
Expr apply(Op op, Term a, Term b);
Expr select(Expr condition, Term ifTrue, Term ifFalse);
Expr fma(Expr a, Term b, Term c);

// clang-format off
inline Expr operator+(Term a, Term b) { return apply(Op::Add, a, b); }
inline Expr operator-(Term a, Term b) { return apply(Op::Sub, a, b); }
inline Expr operator*(Term a, Term b) { return apply(Op::Mul, a, b); }
inline Expr operator/(Term a, Term b) { return apply(Op::Div, a, b); }
inline Expr operator%(Term a, Term b) { return apply(Op::Rem, a, b); }
inline Expr operator&(Term a, Term b) { return apply(Op::And, a, b); }
inline Expr operator|(Term a, Term b) { return apply(Op::Or, a, b); }
inline Expr operator^(Term a, Term b) { return apply(Op::Xor, a, b); }
inline Expr operator<<(Term a, Term b) { return apply(Op::Shl, a, b); }
inline Expr operator>>(Term a, Term b) { return apply(Op::Shr, a, b); }
inline Expr operator==(Term a, Term b) { return apply(Op::Eq, a, b); }
inline Expr operator!=(Term a, Term b) { return apply(Op::Ne, a, b); }
inline Expr operator<(Term a, Term b) { return apply(Op::Lt, a, b); }
inline Expr operator<=(Term a, Term b) { return apply(Op::Le, a, b); }
inline Expr operator>(Term a, Term b) { return apply(Op::Lt, b, a); }
inline Expr operator>=(Term a, Term b) { return apply(Op::Le, b, a); }
inline Expr operator-(Expr x) { return apply(Op::Neg, x); }
inline Expr operator!(Expr x) { return apply(Op::Not, x); }
inline Expr min(Term a, Term b) { return apply(Op::Min, a, b); }
inline Expr max(Term a, Term b) { return apply(Op::Max, a, b); }
inline Expr copySign(Term magnitude, Term sign) { return apply(Op::CopySign, magnitude, sign); }
inline Expr abs(Expr x) { return apply(Op::Abs, x); }
inline Expr sqrt(Expr x) { return apply(Op::Sqrt, x); }
inline Expr floor(Expr x) { return apply(Op::Floor, x); }
inline Expr trunc(Expr x) { return apply(Op::Trunc, x); }
// clang-format on

}  // namespace cfopt::kernel

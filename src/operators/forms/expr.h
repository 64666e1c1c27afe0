// Kernel values with C++ operators, so that an operator's formula reads as one.
#pragma once

#include <c10/core/ScalarType.h>

#include <variant>

#include "kernel/builder.h"

namespace cfopt::forms {

using kernel::Op;
using kernel::Type;

class Expr {
 public:
  Expr() = default;
  Expr(kernel::Builder& builder, kernel::Value value) : builder_(&builder), value_(value) {}

  kernel::Builder& builder() const { return *builder_; }
  kernel::Value value() const { return value_; }
  Type type() const { return builder_->typeOf(value_); }
  bool isFloat() const { return type() == Type::F32 || type() == Type::F64; }
  /// The value of a constant that is not a float.
  std::optional<int64_t> known() const { return builder_->integerOf(value_); }

  Expr to(Type type) const;
  /// As Tensor.to: the nearest value of `dtype`, held in the type that arithmetic on `dtype` uses.
  Expr to(at::ScalarType dtype) const;

 private:
  kernel::Builder* builder_ = nullptr;
  kernel::Value value_ = -1;
};

/// An Expr, or a literal that takes the type of the other operand.
class Term {
 public:
  Term(Expr expr) : value_(expr) {}
  Term(int literal) : value_(int64_t{literal}) {}
  Term(int64_t literal) : value_(literal) {}
  Term(double literal) : value_(literal) {}

  const Expr* expr() const { return std::get_if<Expr>(&value_); }
  Expr like(const Expr& other) const;

 private:
  std::variant<Expr, int64_t, double> value_;
};

/// Whether kernels can hold tensors of this dtype.
bool isKernelDtype(at::ScalarType dtype);
/// These throw Refusal for any other dtype.
kernel::Storage storageOf(at::ScalarType dtype);
Type arithmeticTypeOf(at::ScalarType dtype);

Expr apply(Op op, Expr x);
Expr apply(Op op, Term a, Term b);
Expr select(Expr condition, Term ifTrue, Term ifFalse);
Expr fma(Expr a, Term b, Term c);

inline Expr operator+(Term a, Term b) {
  return apply(Op::Add, a, b);
}
inline Expr operator-(Term a, Term b) {
  return apply(Op::Sub, a, b);
}
inline Expr operator*(Term a, Term b) {
  return apply(Op::Mul, a, b);
}
inline Expr operator/(Term a, Term b) {
  return apply(Op::Div, a, b);
}
inline Expr operator%(Term a, Term b) {
  return apply(Op::Rem, a, b);
}
inline Expr operator&(Term a, Term b) {
  return apply(Op::And, a, b);
}
inline Expr operator|(Term a, Term b) {
  return apply(Op::Or, a, b);
}
inline Expr operator^(Term a, Term b) {
  return apply(Op::Xor, a, b);
}
inline Expr operator==(Term a, Term b) {
  return apply(Op::Eq, a, b);
}
inline Expr operator!=(Term a, Term b) {
  return apply(Op::Ne, a, b);
}
inline Expr operator<(Term a, Term b) {
  return apply(Op::Lt, a, b);
}
inline Expr operator<=(Term a, Term b) {
  return apply(Op::Le, a, b);
}
inline Expr operator>(Term a, Term b) {
  return apply(Op::Lt, b, a);
}
inline Expr operator>=(Term a, Term b) {
  return apply(Op::Le, b, a);
}
inline Expr operator-(Expr x) {
  return apply(Op::Neg, x);
}
inline Expr operator!(Expr x) {
  return apply(Op::Not, x);
}

inline Expr min(Term a, Term b) {
  return apply(Op::Min, a, b);
}
inline Expr max(Term a, Term b) {
  return apply(Op::Max, a, b);
}
inline Expr abs(Expr x) {
  return apply(Op::Abs, x);
}
inline Expr sqrt(Expr x) {
  return apply(Op::Sqrt, x);
}
inline Expr exp(Expr x) {
  return apply(Op::Exp, x);
}
inline Expr log(Expr x) {
  return apply(Op::Log, x);
}
inline Expr log1p(Expr x) {
  return apply(Op::Log1p, x);
}
inline Expr tanh(Expr x) {
  return apply(Op::Tanh, x);
}
inline Expr floor(Expr x) {
  return apply(Op::Floor, x);
}

Expr isNan(Expr x);
Expr isInfinite(Expr x);
Expr isFinite(Expr x);

/// Python's `//` and `%` on integers. The divisor is not 0.
Expr floorQuotient(Expr a, Expr b);
Expr floorRemainder(Expr a, Expr b);

/// False wherever a checked conversion of the Python number `x` to `dtype` could raise.
Expr fitsIn(Expr x, at::ScalarType dtype);

}  // namespace cfopt::forms

// Arithmetic notation for building kernel IR, and polynomial fits.
#pragma once

#include <functional>
#include <vector>

#include "kernel/builder.h"

namespace cfopt::codegen::math {

using kernel::Op;
using kernel::Type;

/// A value in a builder. Where a function takes `Operand`, a plain number stands for a constant of the other's type.
struct Term {
  kernel::Builder* builder;
  kernel::Value value;

  Type type() const { return builder->typeOf(value); }
  bool isDouble() const { return type() == Type::F64 || type() == Type::I64; }
  /// Picks by precision.
  template <class T>
  T by(T single, T twice) const {
    return isDouble() ? twice : single;
  }
  int fractionBits() const { return by(23, 52); }
  int bias() const { return by(127, 1023); }

  Term constant(long double number) const;
  /// What `constant` rounds away.
  long double remainderOf(long double number) const;
  Term apply(Op op) const { return {builder, builder->apply(op, value)}; }
  Term apply(Op op, Term other) const { return {builder, builder->apply(op, value, other.value)}; }
  Term as(Type to) const { return {builder, builder->cast(to, value)}; }
  Term bitcast() const { return {builder, builder->bitcast(value)}; }
};

class Operand {
 public:
  Operand(Term term) : term_(term) {}
  Operand(long double number) : number_(number) {}

  Term like(Term model) const { return term_.builder != nullptr ? term_ : model.constant(number_); }
  Term orElse(const Operand& other) const { return term_.builder != nullptr ? term_ : other.term_; }

 private:
  Term term_{};
  long double number_ = 0;
};

Term combine(Op op, Operand a, Operand b);

// clang-format off
inline Term operator+(Operand a, Operand b) { return combine(Op::Add, a, b); }
inline Term operator-(Operand a, Operand b) { return combine(Op::Sub, a, b); }
inline Term operator*(Operand a, Operand b) { return combine(Op::Mul, a, b); }
inline Term operator/(Operand a, Operand b) { return combine(Op::Div, a, b); }
inline Term operator&(Operand a, Operand b) { return combine(Op::And, a, b); }
inline Term operator|(Operand a, Operand b) { return combine(Op::Or, a, b); }
inline Term operator^(Operand a, Operand b) { return combine(Op::Xor, a, b); }
inline Term operator<<(Operand a, Operand b) { return combine(Op::Shl, a, b); }
inline Term operator>>(Operand a, Operand b) { return combine(Op::Shr, a, b); }
inline Term operator<(Operand a, Operand b) { return combine(Op::Lt, a, b); }
inline Term operator>(Operand a, Operand b) { return combine(Op::Lt, b, a); }
inline Term equal(Operand a, Operand b) { return combine(Op::Eq, a, b); }
inline Term operator-(Term a) { return a.apply(Op::Neg); }
inline Term operator!(Term a) { return a.apply(Op::Not); }
inline Term abs(Term a) { return a.apply(Op::Abs); }
inline Term sqrt(Term a) { return a.apply(Op::Sqrt); }
inline Term copySign(Term magnitude, Term sign) { return magnitude.apply(Op::CopySign, sign); }
// clang-format on

Term fma(Term a, Operand b, Operand c);
Term select(Term condition, Operand ifTrue, Operand ifFalse);
/// A NaN stays.
Term clamp(Term x, long double low, long double high);

/// Adding this rounds a small number to an integer, and leaves that integer in the lowest bits of the sum.
long double roundingShift(Term like);

/// `usual`, but for the samples where `rare` holds: those run what `exact` builds, on a path that is mostly skipped.
Term unless(Term rare, const std::function<Term()>& exact, Term usual);

using Function = std::function<long double(long double)>;

/// The power series with these coefficients, summed far enough for arguments up to one half.
Function series(const std::function<long double(int)>& coefficient);
long double factorial(int n);

/// The polynomial with `terms` coefficients that meets `function` at the Chebyshev nodes of [low, high], at `x`.
Term polynomial(Term x, const Function& function, long double low, long double high, int terms);

}  // namespace cfopt::codegen::math

#include "kernel/expr.h"

namespace cfopt::kernel {
namespace {

bool takesBools(Op op) {
  return op == Op::And || op == Op::Or || op == Op::Xor || op == Op::Min || op == Op::Max || op == Op::Eq ||
         op == Op::Ne;
}

}  // namespace

// Straight to a float, since by way of a double it would be rounded twice.
double Expr::rounded(long double number) const {
  return type() == Type::F32 ? static_cast<float>(number) : static_cast<double>(number);
}

Expr Expr::constant(long double number) const {
  return {*builder_, builder_->real(type(), rounded(number))};
}

Expr Term::like(const Expr& other) const {
  if (const auto* real = std::get_if<long double>(&value_)) return other.constant(*real);
  if (const Expr* own = expr()) return *own;
  return {other.builder(), other.builder().integer(other.type(), std::get<int64_t>(value_))};
}

Expr apply(Op op, Expr x) {
  return {x.builder(), x.builder().apply(op, x.value())};
}

Expr apply(Op op, Term a, Term b) {
  const Expr model = a.expr() != nullptr ? *a.expr() : *b.expr();
  Expr left = a.like(model);
  Expr right = b.like(model);
  const bool widens = model.type() == Type::Bool && !takesBools(op);
  if (widens) {
    left = left.to(Type::I32);
    right = right.to(Type::I32);
  }
  const Expr result(model.builder(), model.builder().apply(op, left.value(), right.value()));
  return widens ? result.to(Type::Bool) : result;
}

Expr select(Expr condition, Term ifTrue, Term ifFalse) {
  const Expr model = ifTrue.expr() != nullptr ? *ifTrue.expr() : *ifFalse.expr();
  const Expr first = ifTrue.like(model);
  const Expr second = ifFalse.like(model);
  return {model.builder(), model.builder().select(condition.value(), first.value(), second.value())};
}

Expr fma(Expr a, Term b, Term c) {
  const Expr factor = b.like(a);
  const Expr addend = c.like(a);
  if (!a.isFloat()) return a * factor + addend;
  return {a.builder(), a.builder().apply(Op::Fma, a.value(), factor.value(), addend.value())};
}

}  // namespace cfopt::kernel

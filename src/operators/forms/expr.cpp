#include "operators/forms/expr.h"

#include <cmath>

#include "support/refusal.h"

namespace cfopt::forms {
namespace {

using kernel::Storage;

struct DtypeRow {
  at::ScalarType dtype;
  Storage storage;
  Type type;
  double lowest;
  double highest;
};

constexpr DtypeRow kDtypes[] = {
    {at::kFloat, Storage::F32, Type::F32, -0x1.fffffep127, 0x1.fffffep127},
    {at::kDouble, Storage::F64, Type::F64, -INFINITY, INFINITY},
    {at::kLong, Storage::I64, Type::I64, -0x1p63, 0x1.fffffffffffffp62},
    {at::kBool, Storage::Bool, Type::Bool, -INFINITY, INFINITY},
    {at::kInt, Storage::I32, Type::I32, INT32_MIN, INT32_MAX},
    {at::kShort, Storage::I16, Type::I32, INT16_MIN, INT16_MAX},
    {at::kChar, Storage::I8, Type::I32, INT8_MIN, INT8_MAX},
    {at::kByte, Storage::U8, Type::I32, 0, UINT8_MAX},
    {at::kHalf, Storage::F16, Type::F32, -65504, 65504},
    {at::kBFloat16, Storage::BF16, Type::F32, -0x1.fep127, 0x1.fep127},
};

const DtypeRow& rowOf(at::ScalarType dtype) {
  const auto* row = std::ranges::find(kDtypes, dtype, &DtypeRow::dtype);
  if (row == std::end(kDtypes)) throw Refusal(c10::str("kernels do not hold tensors of dtype ", dtype));
  return *row;
}

bool isNarrow(at::ScalarType dtype) {
  return dtype != at::kBool && c10::elementSize(dtype) < sizeof(int32_t);
}

bool takesBools(Op op) {
  return op == Op::And || op == Op::Or || op == Op::Xor || op == Op::Min || op == Op::Max || op == Op::Eq ||
         op == Op::Ne;
}

}  // namespace

Expr Expr::to(Type type) const {
  return type == this->type() ? *this : Expr(*builder_, builder_->cast(type, value_));
}

Expr Expr::to(at::ScalarType dtype) const {
  const DtypeRow& row = rowOf(dtype);
  // ATen takes a float to uint8 by way of int64.
  const Expr wide = (dtype == at::kByte && isFloat() ? to(Type::I64) : *this).to(row.type);
  return isNarrow(dtype) ? Expr(*builder_, builder_->narrow(row.storage, wide.value_)) : wide;
}

Expr Term::like(const Expr& other) const {
  if (const Expr* own = expr()) return *own;
  kernel::Builder& builder = other.builder();
  if (const auto* integer = std::get_if<int64_t>(&value_)) return {builder, builder.integer(other.type(), *integer)};
  return {builder, builder.real(other.type(), std::get<double>(value_))};
}

bool isKernelDtype(at::ScalarType dtype) {
  return std::ranges::find(kDtypes, dtype, &DtypeRow::dtype) != std::end(kDtypes);
}

Storage storageOf(at::ScalarType dtype) {
  return rowOf(dtype).storage;
}

Type arithmeticTypeOf(at::ScalarType dtype) {
  return rowOf(dtype).type;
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

Expr isNan(Expr x) {
  return x != x;
}

Expr isInfinite(Expr x) {
  return x.isFloat() ? abs(x) == double{INFINITY} : Expr(x.builder(), x.builder().boolean(false));
}

Expr isFinite(Expr x) {
  return x.isFloat() ? abs(x) < double{INFINITY} : Expr(x.builder(), x.builder().boolean(true));
}

Expr floorQuotient(Expr a, Expr b) {
  if (const auto divisor = b.known(); divisor > 0 && std::has_single_bit(static_cast<uint64_t>(*divisor))) {
    return apply(Op::Shr, a, std::countr_zero(static_cast<uint64_t>(*divisor)));
  }
  const Expr quotient = a / b;
  const Expr rest = a - quotient * b;
  return select((rest != 0) & ((rest ^ b) < 0), quotient - 1, quotient);
}

Expr floorRemainder(Expr a, Expr b) {
  if (const auto divisor = b.known(); divisor > 0 && std::has_single_bit(static_cast<uint64_t>(*divisor))) {
    return a & (*divisor - 1);
  }
  const Expr rest = a % b;
  return select((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest);
}

Expr fitsIn(Expr x, at::ScalarType dtype) {
  const DtypeRow& row = rowOf(dtype);
  if (std::isinf(row.highest) || x.type() == Type::Bool || (!x.isFloat() && row.highest > 0x1p62)) {
    return {x.builder(), x.builder().boolean(true)};
  }
  // A float32 cannot hold the limits of the integers exactly.
  const Expr wide = x.isFloat() ? x.to(Type::F64) : x;
  const double lowest = dtype == at::kByte && !x.isFloat() ? -row.highest : row.lowest;  // These wrap around.
  const Expr isInRange = (wide >= lowest) & (wide <= row.highest);
  return at::isFloatingType(dtype) ? isInRange | !isFinite(x) : isInRange;
}

}  // namespace cfopt::forms

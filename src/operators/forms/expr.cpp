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

}  // namespace

bool isKernelDtype(at::ScalarType dtype) {
  return std::ranges::find(kDtypes, dtype, &DtypeRow::dtype) != std::end(kDtypes);
}

Storage storageOf(at::ScalarType dtype) {
  return rowOf(dtype).storage;
}

Type arithmeticTypeOf(at::ScalarType dtype) {
  return rowOf(dtype).type;
}

Expr sign(Expr x) {
  return x.type() == Type::Bool ? x : (x > 0).to(x.type()) - (x < 0).to(x.type());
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

template <>
cfopt::kernel::Expr cfopt::kernel::Expr::to(at::ScalarType dtype) const {
  const forms::DtypeRow& row = forms::rowOf(dtype);
  // ATen takes a float to uint8 by way of int64.
  const Expr wide = (dtype == at::kByte && isFloat() ? to(Type::I64) : *this).to(row.type);
  return forms::isNarrow(dtype) ? Expr(*builder_, builder_->narrow(row.storage, wide.value_)) : wide;
}

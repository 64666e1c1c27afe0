// Comparisons, and operators on bools and bits.
#include "operators/families/families.h"
#include "operators/forms/elementwise.h"

namespace cfopt::forms {
namespace {

KernelForm logical(Op op) {
  return elementwise(2, [=](X x) { return apply(op, x[0].to(Type::Bool), x[1].to(Type::Bool)); });
}

Expr shift(X x, Op op) {
  const auto bits = static_cast<int64_t>(c10::elementSize(x.dtype) * 8);
  const Expr isInRange = (x[1] >= 0) & (x[1] < bits);
  if (op == Op::Shl) return select(isInRange, apply(op, x[0], x[1]), 0);
  return apply(op, x[0], select(isInRange, x[1], x[0].type() == Type::I64 ? 63 : 31));
}

constexpr const char* kIsClose = R"(
def isclose(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool):
    if a.dtype not in [FLOAT, DOUBLE]:
        prim.RaiseException("kernels only have it for float32 and float64")
    error = (a - b).abs()
    close = (a == b) | (error.isfinite() & (error <= atol + (rtol * b).abs()))
    return close | (a.isnan() & b.isnan()) if equal_nan else close)";

constexpr const char* kAllClose = R"(
def allclose(a: Tensor, b: Tensor, rtol: float, atol: float, equal_nan: bool):
    return bool(isclose(a, b, rtol, atol, equal_nan).all()))";

constexpr const char* kEqual = R"(
def equal(a: Tensor, b: Tensor):
    if a.dtype != b.dtype and (a.dim() == 0 or torch.promote_types(a.dtype, b.dtype) in [HALF, BFLOAT16]):
        prim.RaiseException("its operands differ in dtype")
    return a.size() == b.size() and bool((a == b).all()))";

}  // namespace

Rows logicRows() {
  constexpr uint32_t kTest = kElementwise | kPredicate;
  constexpr uint32_t kBitwise = kSimple | kNoGradient;
  return {
      {"eq", kTest | kTensorOverload, binary(Op::Eq)},
      {"ne", kTest | kTensorOverload, binary(Op::Ne)},
      {"lt", kTest | kTensorOverload, binary(Op::Lt)},
      {"le", kTest | kTensorOverload, binary(Op::Le)},
      {"gt", kTest | kTensorOverload, binary([](Expr a, Expr b) { return a > b; })},
      {"ge", kTest | kTensorOverload, binary([](Expr a, Expr b) { return a >= b; })},
      {"isnan", kTest, unary(isNan)},
      {"isinf", kTest, unary(isInfinite)},
      {"isfinite", kTest, unary(isFinite)},
      {"isposinf", kTest, unary([](Expr x) { return isInfinite(x) & (x > 0); })},
      {"isneginf", kTest, unary([](Expr x) { return isInfinite(x) & (x < 0); })},
      {"signbit", kTest, unary([](Expr x) { return (x.isFloat() ? copySign(1, x) : x) < 0; })},
      {"logical_not", kTest, unary([](Expr x) { return !x.to(Type::Bool); })},
      {"logical_and", kTest, logical(Op::And)},
      {"logical_or", kTest, logical(Op::Or)},
      {"logical_xor", kTest, logical(Op::Xor)},
      {"bitwise_not", kBitwise, unary(Op::Not, {})},
      {"bitwise_and __and__ __iand__", kBitwise | kTensorOverload, binary(Op::And)},
      {"bitwise_or __or__ __ior__", kBitwise | kTensorOverload, binary(Op::Or)},
      {"bitwise_xor __xor__ __ixor__", kBitwise | kTensorOverload, binary(Op::Xor)},
      {"bitwise_left_shift __lshift__ __ilshift__", kBitwise | kTensorOverload,
       elementwise(2, [](X x) { return shift(x, Op::Shl); })},
      {"bitwise_right_shift __rshift__ __irshift__", kBitwise | kTensorOverload,
       elementwise(2, [](X x) { return shift(x, Op::Shr); })},
      {"isclose", kTest, kIsClose},
      {"allclose", kReadsData | kNoGradient, kAllClose},
      {"equal", kReadsData | kNoGradient, kEqual},
      {"isin", kGivesMask | kNoGradient},
  };
}

}  // namespace cfopt::forms

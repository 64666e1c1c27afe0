#include "kernel/fold.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace cfopt::kernel {
namespace {

double realIn(int64_t number) {
  return std::bit_cast<double>(number);
}

int64_t holding(double real) {
  return std::bit_cast<int64_t>(real);
}

int64_t wrapTo(Type type, uint64_t bits) {
  if (type == Type::Bool) return static_cast<int64_t>(bits & 1);
  return type == Type::I32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
}

template <class Integer>
int64_t truncateTo(double real) {
  constexpr Integer kLowest = std::numeric_limits<Integer>::min();
  return std::abs(real) < -static_cast<double>(kLowest) ? static_cast<Integer>(real) : kLowest;
}

/// Rounds to a binary format with `digits` significant bits, whose normal numbers lie in [2^lowest, 2^highest).
double roundToFormat(double real, int digits, int lowest, int highest) {
  if (!std::isfinite(real) || real == 0) return real;
  const int unit = std::max(std::ilogb(real), lowest) - digits + 1;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(real, -unit)), unit);
  return std::abs(rounded) < std::ldexp(1.0, highest) ? rounded : std::copysign(HUGE_VAL, real);
}

int64_t foldNarrow(Storage storage, int64_t number) {
  switch (storage) {
    case Storage::U8:
      return static_cast<uint8_t>(number);
    case Storage::I8:
      return ((number & 0xff) ^ 0x80) - 0x80;
    case Storage::I16:
      return static_cast<int16_t>(number);
    case Storage::F16:
      return holding(roundToFormat(realIn(number), 11, -14, 16));
    case Storage::BF16:
      return holding(roundToFormat(realIn(number), 8, -126, 128));
    default:
      return number;
  }
}

std::optional<int64_t> foldBitcast(Type from, int64_t number) {
  if (from == Type::I64 || from == Type::F64) return number;
  // The payload of a NaN does not survive the trip through a double.
  const float real = from == Type::I32 ? std::bit_cast<float>(static_cast<int32_t>(number)) : realIn(number);
  if (std::isnan(real)) return std::nullopt;
  return from == Type::I32 ? holding(real) : std::bit_cast<int32_t>(real);
}

template <class Number>
bool foldComparison(Op op, Number a, Number b) {
  if (op == Op::Eq) return a == b;
  if (op == Op::Ne) return a != b;
  return op == Op::Lt ? a < b : a <= b;
}

// clang-format off
uint64_t foldInteger(Op op, Type type, int64_t a, int64_t b) {
  const uint64_t x = a, y = b, shift = y & (type == Type::I64 ? 63 : 31);
  switch (op) {
    case Op::Add: return x + y;
    case Op::Sub: return x - y;
    case Op::Mul: return x * y;
    case Op::Neg: return -x;
    case Op::Abs: return a < 0 ? -x : x;
    case Op::Min: return std::min(a, b);
    case Op::Max: return std::max(a, b);
    case Op::Div: return b == 0 || b == -1 ? x * y : a / b;
    case Op::Rem: return b == 0 || b == -1 ? 0 : a % b;
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    case Op::Shl: return x << shift;
    case Op::Shr: return a >> shift;
    default: return ~x;
  }
}

double foldApproximate(Op op, double a, double b) {
  int sign = 0;
  switch (op) {
    case Op::Exp: return std::exp(a);
    case Op::Exp2: return std::exp2(a);
    case Op::Expm1: return std::expm1(a);
    case Op::Log: return std::log(a);
    case Op::Log2: return std::log2(a);
    case Op::Log10: return std::log10(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Pow: return std::pow(a, b);
    case Op::Hypot: return std::hypot(a, b);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Atan2: return std::atan2(a, b);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Asinh: return std::asinh(a);
    case Op::Acosh: return std::acosh(a);
    case Op::Atanh: return std::atanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Erfc: return std::erfc(a);
    default: return ::lgamma_r(a, &sign);
  }
}

template <class Real>
Real foldReal(Op op, Real a, Real b, Real c) {
  switch (op) {
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Neg: return -a;
    case Op::Abs: return std::abs(a);
    case Op::Min: return std::isnan(b) || b < a ? b : a;
    case Op::Max: return std::isnan(b) || b > a ? b : a;
    case Op::Div: return a / b;
    case Op::Rem: return std::fmod(a, b);
    case Op::Fma: return std::fma(a, b, c);
    case Op::Sqrt: return std::sqrt(a);
    case Op::Floor: return std::floor(a);
    case Op::Ceil: return std::ceil(a);
    case Op::Trunc: return std::trunc(a);
    case Op::RoundEven: return std::nearbyint(a);
    case Op::CopySign: return std::copysign(a, b);
    default: return static_cast<Real>(foldApproximate(op, a, b));
  }
}
// clang-format on

}  // namespace

int64_t foldCast(Type from, Type to, int64_t number) {
  if (isFloat(from)) {
    const double real = realIn(number);
    if (to == Type::Bool) return real != 0 ? 1 : 0;
    if (isInteger(to)) return to == Type::I32 ? truncateTo<int32_t>(real) : truncateTo<int64_t>(real);
    return to == Type::F32 ? holding(static_cast<float>(real)) : number;
  }
  if (to == Type::Bool) return number != 0 ? 1 : 0;
  if (isInteger(to)) return wrapTo(to, number);
  return holding(to == Type::F32 ? static_cast<float>(number) : static_cast<double>(number));
}

std::optional<int64_t> fold(Op op, Type operandType, Type resultType, const std::array<int64_t, 3>& operands,
                            int64_t immediate) {
  const auto [a, b, c] = operands;
  if (op == Op::Select) return a != 0 ? b : c;
  if (op == Op::Cast) return foldCast(operandType, resultType, a);
  if (op == Op::Bitcast) return foldBitcast(operandType, a);
  if (op == Op::Narrow) return foldNarrow(static_cast<Storage>(immediate), a);
  if (isComparison(op)) {
    return isFloat(operandType) ? foldComparison(op, realIn(a), realIn(b)) : foldComparison(op, a, b);
  }
  if (operandType == Type::F32) return holding(foldReal<float>(op, realIn(a), realIn(b), realIn(c)));
  if (operandType == Type::F64) return holding(foldReal<double>(op, realIn(a), realIn(b), realIn(c)));
  return wrapTo(operandType, foldInteger(op, operandType, a, b));
}

}  // namespace cfopt::kernel

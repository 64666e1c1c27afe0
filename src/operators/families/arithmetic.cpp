// Arithmetic, rounding and choices between elements.
#include <numbers>

#include "operators/families/families.h"
#include "operators/forms/elementwise.h"

namespace cfopt::forms {
namespace {

constexpr double kDegree = std::numbers::pi / 180;

KernelForm rounding(Op op) {
  return elementwise(1, [=](X x) {
    if (x.call.has("decimals")) throw Refusal("kernels do not round to decimals");
    return x[0].isFloat() ? apply(op, x[0]) : x[0];
  });
}

Expr addScaled(X x, Expr base, Expr addend, bool subtracts) {
  const IValue& alpha = x.call.raw("alpha");
  if (isNumber(alpha) && alpha.toScalar().toDouble() == 1) return subtracts ? base - addend : base + addend;
  const Expr factor = x.call.scalar("alpha", x.dtype);
  return fma(addend, subtracts ? -factor : factor, base);
}

Expr nonZeroDivisor(X x) {
  x.call.code().require(x[1] != 0);
  return x[1];
}

Expr flooredRatio(Expr a, Expr b) {
  const Expr rest = a % b;
  const Expr exact = (a - rest) / b;
  const Expr quotient = select((rest != 0) & ((b < 0) != (rest < 0)), exact - 1, exact);
  const Expr below = floor(quotient);
  const Expr nearest = select(quotient - below > 0.5, below + 1, below);
  return select(b == 0, a / b, select(quotient == 0, copySign(0, a / b), nearest));
}

Expr floorDivide(X x) {
  if (!x[0].isFloat()) return floorQuotient(x[0], nonZeroDivisor(x));
  if (at::isReducedFloatingType(x.dtype)) throw Refusal("ATen rounds this differently from one size to another");
  return flooredRatio(x[0], x[1]);
}

Expr divide(X x) {
  if (!x.call.has("rounding_mode")) return x[0] / x[1];
  if (x.call["rounding_mode"].toStringRef() == "floor") return floorDivide(x);
  if (at::isReducedFloatingType(x.dtype)) throw Refusal("ATen rounds this differently from one size to another");
  return x[0].isFloat() ? trunc(x[0] / x[1]) : x[0] / nonZeroDivisor(x);
}

Exprs quotientSlopes(D x) {
  if (x.call.has("rounding_mode")) return Exprs(2, x.g.constant(0));
  return {x.g / x[1], -x.g * (x.y / x[1])};
}

Expr bySquaring(Code& code, Expr base, Expr exponent, int64_t bits, int64_t weight) {
  return code.fold({bits}, weight, {Term(1).like(base), base, exponent}, [](const Index&, const Exprs& state) {
    return Exprs{select((state[2] & 1) != 0, state[0] * state[1], state[0]), state[1] * state[1],
                 apply(Op::Shr, state[2], 1)};
  })[0];
}

Expr integerPower(X x) {
  const Expr base = x[0];
  const Expr exponent = x[1];
  Expr result = Term(1).like(base);
  if (const auto known = exponent.known(); known >= 0) {
    Expr square = base;
    for (int64_t rest = *known; rest > 0; rest /= 2, square = square * square) {
      if (rest % 2 == 1) result = result * square;
    }
    return result;
  }
  result = bySquaring(x.call.code(), base, exponent, base.type() == Type::I64 ? 63 : 31, kCostly);
  return select((exponent < 0) & (base != 1) & (base != -1), 0, result);
}

/// The C library's pow is exact where the result is a whole number, and programs count on that for Python's numbers.
Expr powerOfDoubles(Code& code, Expr base, Expr exponent) {
  if ((exponent == 2).known() == 1) return base * base;
  const Expr isCounting = (exponent == floor(exponent)) & (abs(exponent) < 64) & (base == floor(base));
  const Expr product = bySquaring(code, base, abs(exponent).to(Type::I32), 6, kPlain);
  const Expr isExact = isCounting & ((abs(product) <= 0x1p53) | (abs(base) == 2));
  const Expr general = select(isExact, select(exponent < 0, 1 / product, product), apply(Op::Pow, base, exponent));
  return select((exponent == 0.5) & (base > 0), sqrt(base), general);
}

/// ATen has its own formulas for some exponents that are numbers, which differ from pow in rounding and at infinity.
Expr powerOfNumber(X x, Expr base, Expr exponent) {
  const std::pair<double, std::function<Expr()>> shortcuts[] = {
      {1, [&] { return base; }},
      {2, [&] { return base * base; }},
      {3, [&] { return (x.dtype == at::kBFloat16 ? x.rounded(base * base) : base * base) * base; }},
      {0.5, [&] { return sqrt(base); }},
      {-0.5, [&] { return 1 / sqrt(base); }},
      {-1, [&] { return 1 / base; }},
      {-2, [&] { return 1 / (x.dtype == at::kBFloat16 ? x.rounded(base * base) : base * base); }},
  };
  Expr result = apply(Op::Pow, base, x.rounded(exponent));
  if (x.dtype == at::kHalf) return result;
  for (const auto& [value, formula] : shortcuts) {
    const Expr matches = exponent.to(Type::F64) == value;
    if (matches.known() != 0) result = select(matches, formula(), result);
  }
  return result;
}

Expr power(X x) {
  if (x.dtype == at::kBool) throw Refusal("kernels do not raise bools to a power");
  const IValue& exponent = x.call.raw(1);
  if (exponent.isCapsule() && !x[0].isFloat()) {
    const Expr given = x.call.code().number(exponent);
    x.call.code().require(fitsIn(given, x.dtype) & (given.to(Type::I64) >= 0));
  }
  if (!x[0].isFloat()) return integerPower(x);
  if (exponent.isTensor()) {
    const bool isOneDouble = x.dtype == at::kDouble && x.call.view(0).rank() + exponent.toTensor().dim() == 0;
    return isOneDouble ? powerOfDoubles(x.call.code(), x[0], x[1]) : apply(Op::Pow, x[0], x[1]);
  }
  Code& code = x.call.code();
  const Expr given = code.number(exponent);
  if (x.dtype == at::kFloat) {
    const Expr rounded = given.to(Type::F32);
    const Expr isPlain = (rounded.to(Type::F64) == given.to(Type::F64)) | (rounded != trunc(rounded));
    if (isPlain.known() == 0) throw Refusal("its exponent is whole only as a float32");
    if (!isPlain.known()) code.noteAssumption();
    code.require(isPlain);
  }
  return powerOfNumber(x, x[0], given);
}

Exprs powerSlopes(D x) {
  const IValue& exponent = x.call.raw(1);
  const Expr lower = exponent.isTensor() ? apply(Op::Pow, x[0], x[1] - 1)
                                         : powerOfNumber(x, x[0], x.call.code().number(exponent).to(Type::F64) - 1);
  const Expr base = x.unrounded(0);
  return {select(x[1] == 0, 0, x.g * (x[1] * lower)),
          x.g * select((base == 0) & (x[1] >= 0), 0, x.y * log(base).to(x.y.type()))};
}

Expr clampBetween(X x) {
  if (x.operands.size() == 3) return min(max(x[0], x[1]), x[2]);
  return x.call.has(1) ? max(x[0], x[1]) : min(x[0], x[1]);
}

Expr lerp(X x) {
  const Expr weight = x.call.raw(2).isTensor() ? x[2] : x.parameter(2);
  const Expr isSmall = abs(weight) < 0.5;
  return fma(select(isSmall, weight, weight - 1), x[1] - x[0], select(isSmall, x[0], x[1]));
}

Exprs lerpSlopes(D x) {
  const Expr weight = x.call.raw(2).isTensor() ? x[2] : x.parameter(2);
  return {x.g * (1 - weight), x.g * weight, x.g * (x[1] - x[0])};
}

Expr nanToNumber(X x) {
  if (!x[0].isFloat()) return x[0];
  const double largest = AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.dtype, "nan_to_num",
                                                         [] { return double{std::numeric_limits<scalar_t>::max()}; });
  const auto given = [&](const char* name, double otherwise) {
    return x.call.has(name) ? x.call[name].toDouble() : otherwise;
  };
  const Expr bounded = select(x[0] > 0, Term(given("posinf", largest)).like(x[0]), given("neginf", -largest));
  return select(isNan(x[0]), given("nan", 0), select(isInfinite(x[0]), bounded, x[0]));
}

Expr greatestCommonDivisor(X x) {
  Code& code = x.call.code();
  const Exprs state = code.beginLoop(code.number(kernel::kUnboundedTrips), x[1] != 0, x.operands);
  const Expr rest = state[1] % state[2];
  return abs(code.endLoop(rest != 0, {state[2], rest})[0]);
}

void emitWhere(Call& call) {
  const auto side = [&](int position) {
    // ATen lets a number overflow to a half's infinity here, which Call::scalar does not.
    if (call.raw(position).isCapsule() && at::isReducedFloatingType(call.dtype())) call.code().noteAssumption();
    return call.raw(position).isTensor() ? call.view(position) : View::of(call.scalar(position, call.dtype()));
  };
  const std::array operands{call.view(0), side(1), side(2)};
  call.define(kPlain, [&](const Index& index) {
    const Expr isTrue = operands[0].load(index).to(Type::Bool);
    const Expr ifTrue = operands[1].load(index, call.dtype());
    return select(isTrue, ifTrue, operands[2].load(index, call.dtype()));
  });
}

/// The argument `ifTrue` was chosen where the argument `mask` holds, and `ifFalse` elsewhere.
Derivative ofChoice(int mask, int ifTrue, int ifFalse) {
  return [=](Pullback& back) {
    for (const int side : {ifTrue, ifFalse}) {
      back.add(side, [&](const Index& index) {
        const Expr holds = back.call.view(mask).load(index).to(Type::Bool);
        return select(side == ifTrue ? holds : !holds, back.gradient.load(index), 0);
      });
    }
  };
}

void emitMaskedFill(Call& call) {
  const Expr value = call.scalar(2, call.dtype());
  call.define(kPlain, [&](const Index& index) {
    const Expr isMasked = call.view(1).load(index);
    return select(isMasked, value, call.view(0).load(index));
  });
}

}  // namespace

Rows arithmeticRows() {
  constexpr Guard kDivisor{Guard::Divisor, "other"};
  constexpr uint32_t kSum = kSimple | kLinear | kTensorOverload;
  const Derivative flat = slope([](D x) { return x.g.constant(0); });
  const auto scaled = [](D x) { return x.g * x.parameter("alpha"); };
  return {
      {"add", kSum, elementwise(2, [](X x) { return addScaled(x, x[0], x[1], false); }),
       slopes(2, [=](D x) { return Exprs{x.g, scaled(x)}; })},
      {"sub", kSum, elementwise(2, [](X x) { return addScaled(x, x[0], x[1], true); }),
       slopes(2, [=](D x) { return Exprs{x.g, -scaled(x)}; })},
      {"rsub", kSum, elementwise(2, [](X x) { return addScaled(x, x[1], x[0], true); }),
       slopes(2, [=](D x) { return Exprs{-scaled(x), x.g}; })},
      {"mul", kSimple | kTensorOverload | kMultiplies, binary(Op::Mul, kScaling),
       slopes(
           2, [](D x) { return Exprs{x.g * x[1], x.g * x[0]}; }, kScaling)},
      {"div true_divide", kElementwise | kSingular | kTensorOverload | kSlow | kMultiplies,
       elementwise(2, divide, kScaling), slopes(2, quotientSlopes, kScaling), kDivisor},
      {"floor_divide", kElementwise | kTensorOverload, elementwise(2, floorDivide, {.weight = kCostly}), {}, kDivisor},
      {"remainder", kElementwise | kTensorOverload,
       elementwise(2, [](X x) { return floorRemainder(x[0], x[0].isFloat() ? x[1] : nonZeroDivisor(x)); }),
       slopes(2, [](D x) { return Exprs{x.g, -x.g * flooredRatio(x[0], x[1])}; }), kDivisor},
      {"fmod", kElementwise | kTensorOverload,
       elementwise(2, [](X x) { return x[0] % (x[0].isFloat() ? x[1] : nonZeroDivisor(x)); }),
       slopes(2, [](D x) { return Exprs{x.g, -x.g * trunc(x[0] / x[1])}; }), kDivisor},
      {"pow", kElementwise | kSingular | kTensorOverload | kSlow, elementwise(2, power), slopes(2, powerSlopes)},
      {"neg", kSimple | kLinear, unary(Op::Neg, {}), slope([](D x) { return -x.g; })},
      {"abs", kSimple, unary(Op::Abs, {}), slope([](D x) { return x.g * sign(x[0]); })},
      {"sign sgn", kSimple | kSavesResult, unary(sign), flat},
      {"square", kSimple, unary([](Expr x) { return x * x; }), slope([](D x) { return x.g * (2 * x[0]); })},
      {"reciprocal", kSimple | kSingular | kSavesResult, unary([](Expr x) { return 1 / x; }),
       slope([](D x) { return -x.g * (x.y * x.y); })},
      {"sqrt", kSimple | kSingular | kSlow | kSavesResult, unary(Op::Sqrt, {}),
       slope([](D x) { return x.g / (2 * x.y); })},
      {"rsqrt", kSimple | kSingular | kSlow | kSavesResult, unary([](Expr x) { return 1 / sqrt(x); }),
       slope([](D x) { return -0.5 * x.g * (x.y * x.y * x.y); })},
      {"floor", kSimple | kSavesResult, rounding(Op::Floor), flat},
      {"ceil", kSimple | kSavesResult, rounding(Op::Ceil), flat},
      {"trunc", kSimple | kSavesResult, rounding(Op::Trunc), flat},
      {"round", kSimple | kSavesResult, rounding(Op::RoundEven), flat},
      {"frac", kElementwise, unary([](Expr x) { return x - trunc(x); }), passGradientOn},
      {"copysign", kElementwise, binary(Op::CopySign),
       slopes(2, [](D x) { return Exprs{x.g * select(x[0] == 0, 0, x.y / x[0]), x.g.constant(0)}; })},
      {"maximum", kSimple, binary(Op::Max), byOrder(2)},
      {"minimum", kSimple, binary(Op::Min), byOrder(2)},
      {"fmax", kElementwise, binary([](Expr a, Expr b) { return select(isNan(a) | (a < b), b, a); }), byOrder(2)},
      {"fmin", kElementwise, binary([](Expr a, Expr b) { return select(isNan(a) | (b < a), b, a); }), byOrder(2)},
      {"clamp clip", kSimple | kMisbatchesScalars | kTensorOverload, elementwise(3, clampBetween, kBounding),
       byOrder(3)},
      {"clamp_min", kSimple | kTensorOverload, binary(Op::Max, kBounding), byOrder(2)},
      {"clamp_max", kSimple | kTensorOverload, binary(Op::Min, kBounding), byOrder(2)},
      {"addcmul", kElementwise | kMisbatchesScalars,
       elementwise(3, [](X x) { return fma(x.parameter("value") * x[1], x[2], x[0]); }),
       slopes(3, [](D x) { return Exprs{x.g, x.g * (x[2] * x.parameter(3)), x.g * (x[1] * x.parameter(3))}; })},
      {"addcdiv", kElementwise | kMisbatchesScalars,
       elementwise(3, [](X x) { return x[0] + x.parameter("value") * x[1] / x[2]; }),
       slopes(3,
              [](D x) {
                return Exprs{x.g, x.g * (x.parameter(3) / x[2]), -x.g * (x.parameter(3) * x[1] / (x[2] * x[2]))};
              })},
      {"lerp", kSimple | kTensorOverload, elementwise(3, lerp), slopes(3, lerpSlopes)},
      {"nan_to_num", kElementwise, elementwise(1, nanToNumber),
       slope([](D x) { return x.g * isFinite(x[0]).to(x.g.type()); })},
      {"heaviside", kElementwise,
       binary([](Expr x, Expr atZero) { return select(x == 0, atZero, (x > 0).to(x.type())); })},
      {"deg2rad", kElementwise, unary([](Expr x) { return x * kDegree; }), slope([](D x) { return x.g * kDegree; })},
      {"rad2deg", kElementwise, unary([](Expr x) { return x * (180 / std::numbers::pi); }),
       slope([](D x) { return x.g * (180 / std::numbers::pi); })},
      {"where", kSimple | kMisbatchesScalars | kLinear | kTensorOverload | kShapeFromData, emitWhere,
       ofChoice(0, 1, 2)},
      {"masked_fill", kElementwise | kRearranges, emitMaskedFill, ofChoice(1, 2, 0)},
      {"gcd", kElementwise, elementwise(2, greatestCommonDivisor)},
  };
}

}  // namespace cfopt::forms

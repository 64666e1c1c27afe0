// Operators that compute each element from the same place of their operands, by the formulas of ATen's CPU kernels.

#include <ATen/OpMathType.h>

#include <numbers>
#include <numeric>

#include "translate/operator_table.h"

namespace cfopt::translate {
namespace {

/// The operands at one place, in the dtype that the operator computes in.
struct Element {
  Call& call;
  at::ScalarType dtype;
  Exprs operands;

  Expr operator[](size_t position) const { return operands.at(position); }
  /// A number argument that takes no part in promotion.
  Expr parameter(const ArgumentKey& key) const { return call.scalar(key, at::toOpMathType(dtype)); }
  Expr rounded(Expr value) const { return value.to(dtype); }
};

using Formula = std::function<Expr(const Element&)>;

struct Style {
  int64_t weight = kCheap;
  /// A second operand with one element is not rounded to half precision first.
  bool keepsScalarPrecise = false;
  /// A number that does not fit the dtype is an error, rather than wrapped.
  bool checksNumbers = false;
};

constexpr Style kTranscendental{.weight = kCostly};
constexpr Style kScaling{.keepsScalarPrecise = true};
constexpr Style kBounding{.checksNumbers = true};

/// A bound of `clamp`. One that an integer dtype cannot hold has no effect in PyTorch 2.16; earlier, -1 was uint8's
/// 255.
Expr boundAt(Call& call, int position, at::ScalarType dtype) {
  static const bool saturates = at::ones({1}, at::kByte).clamp_min(-1).item<int>() == 1;
  if (!saturates || !at::isIntegralType(dtype, /*includeBool=*/false) || dtype == at::kLong)
    return call.scalar(position, dtype);
  const int64_t span = int64_t{1} << (8 * at::elementSize(dtype));
  const int64_t lowest = dtype == at::kByte ? 0 : -span / 2;
  const IValue& given = call.raw(position);
  if (given.isScalar())
    return call.code().number(std::clamp(given.toScalar().toLong(), lowest, lowest + span - 1)).to(dtype);
  if (!given.isTensor()) call.code().require(call.code().number(given).to(at::kLong) >= lowest);
  return call.scalar(position, dtype);
}

void emitElementwise(Call& call, int arity, const Style& style, const Formula& formula) {
  call.allowTargetAsOperand();
  call.probeWithOnes();
  // Some operators hand an integer tensor back as it is.
  if (!call.isInPlace() && call.code().isBound(call.probe().at(0).toTensor())) return;
  const View out = call.result();
  std::vector<int> positions(arity);
  std::iota(positions.begin(), positions.end(), 0);
  std::erase_if(positions, [&](int position) { return !call.has(position); });
  at::ScalarType dtype = call.commonDtype(positions);
  if (at::isFloatingType(out.dtype) && !at::isFloatingType(dtype)) dtype = out.dtype;

  std::vector<Operand> operands;
  for (const int position : positions) {
    const bool isChecked = style.checksNumbers && !call.raw(position).isTensor();
    operands.push_back(isChecked ? Operand(boundAt(call, position, dtype)) : call.operand(position));
  }
  const bool swapsOperands = call.node()->kind() == aten::mul_ && !call.raw(1).isTensor();  // As ATen does.
  call.code().compute(out, style.weight, [&](const Index& index) {
    Element element{call, dtype, {}};
    for (const Operand& operand : operands) {
      const bool isPrecise =
          style.keepsScalarPrecise && !swapsOperands && element.operands.size() == 1 && operand.isScalar();
      element.operands.push_back(operand.load(index, isPrecise ? at::toOpMathType(dtype) : dtype));
    }
    const Expr value = formula(element);
    return out.dtype == at::kBool || out.dtype == dtype ? value : value.to(dtype);
  });
}

Translator elementwise(int arity, Formula formula, Style style = {}) {
  return [=, formula = std::move(formula)](Call& call) { emitElementwise(call, arity, style, formula); };
}

Translator unary(Expr (*formula)(Expr), Style style = {}) {
  return elementwise(1, [=](const Element& x) { return formula(x[0]); }, style);
}

Translator binary(Expr (*formula)(Expr, Expr), Style style = {}) {
  return elementwise(2, [=](const Element& x) { return formula(x[0], x[1]); }, style);
}

Translator unary(Op op, Style style = kTranscendental) {
  return elementwise(1, [=](const Element& x) { return apply(op, x[0]); }, style);
}

Translator binary(Op op, Style style = {}) {
  return elementwise(2, [=](const Element& x) { return apply(op, x[0], x[1]); }, style);
}

Translator rounding(Op op) {
  return elementwise(1, [=](const Element& x) {
    if (x.call.has("decimals")) throw Refusal("kernels do not round to decimals");
    return x[0].isFloat() ? apply(op, x[0]) : x[0];
  });
}

Translator logical(Op op) {
  return elementwise(2, [=](const Element& x) { return apply(op, x[0].to(Type::Bool), x[1].to(Type::Bool)); });
}

Expr addScaled(const Element& x, Expr base, Expr addend, bool subtracts) {
  const IValue& alpha = x.call.raw("alpha");
  if (isNumber(alpha) && alpha.toScalar().toDouble() == 1) return subtracts ? base - addend : base + addend;
  const Expr factor = x.call.scalar("alpha", x.dtype);
  return fma(addend, subtracts ? -factor : factor, base);
}

Expr nonZeroDivisor(const Element& x) {
  x.call.code().require(x[1] != 0);
  return x[1];
}

Expr floorDivide(const Element& x) {
  if (!x[0].isFloat()) return floorQuotient(x[0], nonZeroDivisor(x));
  if (at::isReducedFloatingType(x.dtype)) throw Refusal("ATen rounds this differently from one size to another");
  const Expr a = x[0];
  const Expr b = x[1];
  const Expr rest = a % b;
  const Expr exact = (a - rest) / b;
  const Expr quotient = select((rest != 0) & ((b < 0) != (rest < 0)), exact - 1, exact);
  const Expr below = floor(quotient);
  const Expr nearest = select(quotient - below > 0.5, below + 1, below);
  return select(b == 0, a / b, select(quotient == 0, apply(Op::CopySign, 0, a / b), nearest));
}

Expr divide(const Element& x) {
  if (!x.call.has("rounding_mode")) return x[0] / x[1];
  if (x.call["rounding_mode"].toStringRef() == "floor") return floorDivide(x);
  if (at::isReducedFloatingType(x.dtype)) throw Refusal("ATen rounds this differently from one size to another");
  return x[0].isFloat() ? apply(Op::Trunc, x[0] / x[1]) : x[0] / nonZeroDivisor(x);
}

Expr integerPower(const Element& x) {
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
  const int64_t bits = base.type() == Type::I64 ? 63 : 31;
  result = x.call.code().fold({bits}, kCostly, {result, base, exponent}, [](const Index&, const Exprs& state) {
    return Exprs{select((state[2] & 1) != 0, state[0] * state[1], state[0]), state[1] * state[1],
                 apply(Op::Shr, state[2], 1)};
  })[0];
  return select((exponent < 0) & (base != 1) & (base != -1), 0, result);
}

Expr power(const Element& x) {
  if (x.dtype == at::kBool) throw Refusal("kernels do not raise bools to a power");
  const IValue& exponent = x.call.raw(1);
  if (exponent.isCapsule() && !x[0].isFloat()) {
    const Expr given = x.call.code().number(exponent);
    x.call.code().require(fitsIn(given, x.dtype) & (given.to(Type::I64) >= 0));
  }
  if (!x[0].isFloat()) return integerPower(x);
  const Expr base = x[0];
  if (exponent.isTensor()) return apply(Op::Pow, base, x[1]);
  if (isNumber(exponent) && x.dtype == at::kFloat) {
    const double given = exponent.toScalar().toDouble();
    const auto rounded = static_cast<float>(given);
    if (rounded != given && rounded == std::trunc(rounded)) throw Refusal("its exponent is whole only as a float32");
  }
  // ATen has its own formulas for these exponents, which differ from pow in rounding and at infinity.
  const std::pair<double, std::function<Expr()>> shortcuts[] = {
      {1, [&] { return base; }},
      {2, [&] { return base * base; }},
      {3, [&] { return (x.dtype == at::kBFloat16 ? x.rounded(base * base) : base * base) * base; }},
      {0.5, [&] { return sqrt(base); }},
      {-0.5, [&] { return 1 / sqrt(base); }},
      {-1, [&] { return 1 / base; }},
      {-2, [&] { return 1 / (x.dtype == at::kBFloat16 ? x.rounded(base * base) : base * base); }},
  };
  Expr result = apply(Op::Pow, base, x[1]);
  if (x.dtype == at::kHalf) return result;
  const Expr given = x.call.code().number(exponent).to(Type::F64);
  for (const auto& [value, formula] : shortcuts) {
    if (const Expr matches = given == value; matches.known() != 0) result = select(matches, formula(), result);
  }
  return result;
}

Expr shift(const Element& x, Op op) {
  const auto bits = static_cast<int64_t>(c10::elementSize(x.dtype) * 8);
  const Expr isInRange = (x[1] >= 0) & (x[1] < bits);
  if (op == Op::Shl) return select(isInRange, apply(op, x[0], x[1]), 0);
  return apply(op, x[0], select(isInRange, x[1], x[0].type() == Type::I64 ? 63 : 31));
}

Expr clampBetween(const Element& x) {
  if (x.operands.size() == 3) return min(max(x[0], x[1]), x[2]);
  return x.call.has(1) ? max(x[0], x[1]) : min(x[0], x[1]);
}

Expr sign(Expr x) {
  return x.type() == Type::Bool ? x : (x > 0).to(x.type()) - (x < 0).to(x.type());
}

Expr sigmoid(Expr x) {
  return 1 / (1 + exp(-x));
}

Expr logAddExp(Expr a, Expr b) {
  return select(isInfinite(a) & (a == b), a, max(a, b) + log1p(exp(-abs(a - b))));
}

Expr logit(const Element& x) {
  Expr p = x[0];
  if (x.call.has("eps") && x.call["eps"].toDouble() >= 0) {
    if (x.call["eps"].toDouble() > 0.5) throw Refusal("its lower bound is above the upper");
    const Expr low = x.call.scalar("eps", x.dtype);
    p = min(max(p, low), x.rounded(1 - low));
  }
  return log(p / (1 - p));
}

Expr gelu(const Element& x) {
  const Expr v = x[0];
  if (x.call["approximate"].toStringRef() == "none") return v * 0.5 * (1 + apply(Op::Erf, v * M_SQRT1_2));
  return 0.5 * v * (1 + tanh(M_SQRT2 * M_2_SQRTPI * 0.5 * (v + 0.044715 * (v * v * v))));
}

Expr exponentialUnit(Expr x, Term alpha, Term scale, Term inputScale) {
  return select(x > 0, x * scale, apply(Op::Expm1, x * inputScale) * (alpha.like(x) * scale));
}

Expr softplus(const Element& x) {
  const Expr beta = x.parameter("beta");
  return select(x[0] * beta > x.parameter("threshold"), x[0], log1p(exp(x[0] * beta)) / beta);
}

Expr softshrink(const Element& x) {
  x.call[1];  // A negative width is an error, which only the probe finds.
  const Expr width = x.parameter(1);
  return select(x[0] > width, x[0] - width, select(x[0] < -width, x[0] + width, x[0] * 0));
}

Expr lerp(const Element& x) {
  const Expr weight = x.call.raw(2).isTensor() ? x[2] : x.parameter(2);
  const Expr isSmall = abs(weight) < 0.5;
  return fma(select(isSmall, weight, weight - 1), x[1] - x[0], select(isSmall, x[0], x[1]));
}

Expr nanToNumber(const Element& x) {
  if (!x[0].isFloat()) return x[0];
  const double largest = AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, x.dtype, "nan_to_num",
                                                         [] { return double{std::numeric_limits<scalar_t>::max()}; });
  const auto given = [&](const char* name, double otherwise) {
    return x.call.has(name) ? x.call[name].toDouble() : otherwise;
  };
  const Expr bounded = select(x[0] > 0, Term(given("posinf", largest)).like(x[0]), given("neginf", -largest));
  return select(isNan(x[0]), given("nan", 0), select(isInfinite(x[0]), bounded, x[0]));
}

void emitWhere(Call& call) {
  if (!call.has(1)) throw Refusal("the size of its result depends on the data");
  const View out = call.result();
  const View condition = call.view(0);
  const auto side = [&](int position) {
    // ATen lets a number overflow to a half's infinity here, which Call::scalar does not.
    if (call.raw(position).isCapsule() && at::isReducedFloatingType(out.dtype)) call.code().noteAssumption();
    return call.raw(position).isTensor() ? call.operand(position) : Operand(call.scalar(position, out.dtype));
  };
  const Operand first = side(1);
  const Operand second = side(2);
  call.code().compute(out, kCheap, [&](const Index& index) {
    const Expr isTrue = condition.load(index).to(Type::Bool);
    const Expr ifTrue = first.load(index, out.dtype);
    return select(isTrue, ifTrue, second.load(index, out.dtype));
  });
}

void emitMaskedFill(Call& call) {
  const View out = call.result();
  const View self = call.view(0);
  const View mask = call.view(1);
  const Expr value = call.scalar(2, out.dtype);
  call.code().compute(out, kCheap, [&](const Index& index) {
    const Expr isMasked = mask.load(index);
    return select(isMasked, value, self.load(index));
  });
}

OperatorRows arithmeticRows() {
  using X = const Element&;
  return {
      {"add", elementwise(2, [](X x) { return addScaled(x, x[0], x[1], false); })},
      {"sub", elementwise(2, [](X x) { return addScaled(x, x[0], x[1], true); })},
      {"rsub", elementwise(2, [](X x) { return addScaled(x, x[1], x[0], true); })},
      {"mul", binary(Op::Mul, kScaling)},
      {"div", elementwise(2, divide, kScaling)},
      {"floor_divide", elementwise(2, floorDivide, {.weight = kCostly})},
      {"remainder",
       elementwise(2, [](X x) { return floorRemainder(x[0], x[0].isFloat() ? x[1] : nonZeroDivisor(x)); })},
      {"fmod", elementwise(2, [](X x) { return x[0] % (x[0].isFloat() ? x[1] : nonZeroDivisor(x)); })},
      {"pow", elementwise(2, power)},
      {"neg", unary(Op::Neg, {})},
      {"abs", unary(Op::Abs, {})},
      {"sign sgn", unary(sign)},
      {"square", unary([](Expr x) { return x * x; })},
      {"reciprocal", unary([](Expr x) { return 1 / x; })},
      {"sqrt", unary(Op::Sqrt, {})},
      {"rsqrt", unary([](Expr x) { return 1 / sqrt(x); })},
      {"floor", rounding(Op::Floor)},
      {"ceil", rounding(Op::Ceil)},
      {"trunc", rounding(Op::Trunc)},
      {"round", rounding(Op::RoundEven)},
      {"frac", unary([](Expr x) { return x - apply(Op::Trunc, x); })},
      {"copysign", binary(Op::CopySign)},
      {"maximum", binary(Op::Max)},
      {"minimum", binary(Op::Min)},
      {"fmax", binary([](Expr a, Expr b) { return select(isNan(a) | (a < b), b, a); })},
      {"fmin", binary([](Expr a, Expr b) { return select(isNan(a) | (b < a), b, a); })},
      {"clamp", elementwise(3, clampBetween, kBounding)},
      {"clamp_min", binary(Op::Max, kBounding)},
      {"clamp_max", binary(Op::Min, kBounding)},
      {"addcmul", elementwise(3, [](X x) { return fma(x.parameter("value") * x[1], x[2], x[0]); })},
      {"addcdiv", elementwise(3, [](X x) { return x[0] + x.parameter("value") * x[1] / x[2]; })},
      {"lerp", elementwise(3, lerp)},
      {"nan_to_num", elementwise(1, nanToNumber)},
      {"heaviside", binary([](Expr x, Expr atZero) { return select(x == 0, atZero, (x > 0).to(x.type())); })},
      {"deg2rad", unary([](Expr x) { return x * (std::numbers::pi / 180); })},
      {"rad2deg", unary([](Expr x) { return x * (180 / std::numbers::pi); })},
      {"where", emitWhere},
      {"masked_fill", emitMaskedFill},
  };
}

OperatorRows logicRows() {
  using X = const Element&;
  return {
      {"eq", binary(Op::Eq)},
      {"ne", binary(Op::Ne)},
      {"lt", binary(Op::Lt)},
      {"le", binary(Op::Le)},
      {"gt", binary([](Expr a, Expr b) { return a > b; })},
      {"ge", binary([](Expr a, Expr b) { return a >= b; })},
      {"isnan", unary(isNan)},
      {"isinf", unary(isInfinite)},
      {"isfinite", unary(isFinite)},
      {"isposinf", unary([](Expr x) { return isInfinite(x) & (x > 0); })},
      {"isneginf", unary([](Expr x) { return isInfinite(x) & (x < 0); })},
      {"signbit", unary([](Expr x) { return (x.isFloat() ? apply(Op::CopySign, 1, x) : x) < 0; })},
      {"logical_not", unary([](Expr x) { return !x.to(Type::Bool); })},
      {"logical_and", logical(Op::And)},
      {"logical_or", logical(Op::Or)},
      {"logical_xor", logical(Op::Xor)},
      {"bitwise_not", unary(Op::Not, {})},
      {"bitwise_and __and__ __iand__", binary(Op::And)},
      {"bitwise_or __or__ __ior__", binary(Op::Or)},
      {"bitwise_xor __xor__ __ixor__", binary(Op::Xor)},
      {"bitwise_left_shift __lshift__ __ilshift__", elementwise(2, [](X x) { return shift(x, Op::Shl); })},
      {"bitwise_right_shift __rshift__ __irshift__", elementwise(2, [](X x) { return shift(x, Op::Shr); })},
  };
}

OperatorRows functionRows() {
  return {
      {"exp", unary(Op::Exp)},
      {"exp2", unary(Op::Exp2)},
      {"expm1", unary(Op::Expm1)},
      {"log", unary(Op::Log)},
      {"log2", unary(Op::Log2)},
      {"log10", unary(Op::Log10)},
      {"log1p", unary(Op::Log1p)},
      {"sin", unary(Op::Sin)},
      {"cos", unary(Op::Cos)},
      {"tan", unary(Op::Tan)},
      {"asin", unary(Op::Asin)},
      {"acos", unary(Op::Acos)},
      {"atan", unary(Op::Atan)},
      {"sinh", unary(Op::Sinh)},
      {"cosh", unary(Op::Cosh)},
      {"tanh", unary(Op::Tanh)},
      {"asinh", unary(Op::Asinh)},
      {"acosh", unary(Op::Acosh)},
      {"atanh", unary(Op::Atanh)},
      {"erf", unary(Op::Erf)},
      {"erfc", unary(Op::Erfc)},
      {"lgamma", unary(Op::Lgamma)},
      {"atan2", binary(Op::Atan2, kTranscendental)},
      {"hypot", binary(Op::Hypot, kTranscendental)},
      {"logaddexp", binary(logAddExp, kTranscendental)},
      {"logit", elementwise(1, logit, kTranscendental)},
      {"xlogy", binary([](Expr a, Expr b) { return select((a == 0) & !isNan(b), 0, a * log(b)); }, kTranscendental)},
      {"sinc", unary([](Expr x) { return select(x == 0, 1, apply(Op::Sin, x * M_PI) / (x * M_PI)); }, kTranscendental)},
  };
}

OperatorRows activationRows() {
  using X = const Element&;
  constexpr double kSeluAlpha = 1.6732632423543772848170429916717;
  constexpr double kSeluScale = 1.0507009873554804934193349852946;
  const auto smooth = [](Formula formula) { return elementwise(1, std::move(formula), kTranscendental); };
  const auto bound = [](X x, int position) { return boundAt(x.call, position, x.dtype); };
  return {
      {"relu", unary([](Expr x) { return select(x < 0, 0, x); })},
      {"relu6", unary([](Expr x) { return min(max(x, 0), 6); })},
      {"hardtanh", elementwise(1, [=](X x) { return min(max(x[0], bound(x, 1)), bound(x, 2)); })},
      {"threshold", elementwise(1, [](X x) { return select(x[0] <= x.parameter(1), x.parameter(2), x[0]); })},
      {"leaky_relu", elementwise(1, [](X x) { return select(x[0] > 0, x[0], x[0] * x.parameter(1)); })},
      {"hardsigmoid", unary([](Expr x) { return min(max(x + 3, 0), 6) / 6; })},
      {"hardswish", unary([](Expr x) { return x * min(max(x + 3, 0), 6) / 6; })},
      {"hardshrink", elementwise(1, [=](X x) { return select(abs(x[0]) <= bound(x, 1), 0, x[0]); })},
      {"softshrink", elementwise(1, softshrink)},
      {"sigmoid", unary(sigmoid, kTranscendental)},
      {"log_sigmoid", smooth([](X x) { return min(x[0], 0) - log1p(exp(-abs(x[0]))); })},
      {"silu", smooth([](X x) { return x[0] / (1 + exp(-x[0])); })},
      {"mish", smooth([](X x) { return x[0] * tanh(log1p(exp(x[0]))); })},
      {"gelu", smooth(gelu)},
      {"softplus", smooth(softplus)},
      {"elu", smooth([](X x) { return exponentialUnit(x[0], x.parameter(1), x.parameter(2), x.parameter(3)); })},
      {"selu", smooth([=](X x) { return exponentialUnit(x[0], kSeluAlpha, kSeluScale, 1); })},
      {"celu",
       smooth([](X x) { return exponentialUnit(x[0], x.parameter(1), 1, 1 / x.call[1].toScalar().toDouble()); })},
  };
}

}  // namespace

OperatorRows elementwiseRows() {
  OperatorRows rows;
  for (const auto group : {arithmeticRows, logicRows, functionRows, activationRows}) {
    std::ranges::move(group(), std::back_inserter(rows));
  }
  return rows;
}

}  // namespace cfopt::translate

// Python's int, float and bool as the TorchScript interpreter computes them, which is not always as Python does.

#include <numbers>

#include "translate/operator_table.h"

namespace cfopt::translate {
namespace {

/// The operands are all floats if one is. The formula's value is converted to the type of the real operator's result.
using NumberFormula = std::function<Exprs(Emitter&, const Exprs&)>;

Translator onNumbers(NumberFormula formula) {
  return [formula = std::move(formula)](Call& call) {
    Emitter& code = call.code();
    Exprs operands;
    for (const IValue& argument : call.arguments()) {
      call.allowUnknown(static_cast<int>(operands.size()));
      operands.push_back(code.number(argument));
    }
    if (std::ranges::any_of(operands, &Expr::isFloat)) {
      for (Expr& operand : operands) operand = operand.to(Type::F64);
    }
    call.probeWithOnes();
    Stack& results = call.probe();
    const Exprs values = formula(code, operands);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = numberFrom(values.at(i).to(code.number(results[i]).type()));
  };
}

Translator checked(Expr (*formula)(Emitter&, const Exprs&)) {
  return onNumbers([=](Emitter& code, const Exprs& x) { return Exprs{formula(code, x)}; });
}

Translator ofOne(Expr (*formula)(Expr)) {
  return onNumbers([=](Emitter&, const Exprs& x) { return Exprs{formula(x.at(0))}; });
}

Translator ofTwo(Expr (*formula)(Expr, Expr)) {
  return onNumbers([=](Emitter&, const Exprs& x) { return Exprs{formula(x.at(0), x.at(1))}; });
}

Translator direct(Op op) {
  return onNumbers(
      [=](Emitter&, const Exprs& x) { return Exprs{x.size() == 1 ? apply(op, x[0]) : apply(op, x[0], x[1])}; });
}

Expr real(Expr x) {
  return x.to(Type::F64);
}

Translator ofReals(Op op) {
  return onNumbers([=](Emitter&, const Exprs& x) {
    return Exprs{x.size() == 1 ? apply(op, real(x[0])) : apply(op, real(x[0]), real(x[1]))};
  });
}

Translator toInteger(Op op) {
  return onNumbers([=](Emitter& code, const Exprs& x) {
    code.require(abs(real(x[0])) <= 0x1p63);
    return Exprs{apply(op, real(x[0])).to(Type::I64)};
  });
}

Expr numberQuotient(Emitter& code, const Exprs& x) {
  if (x[0].isFloat()) return floor(x[0] / x[1]);
  code.require(x[1] != 0);
  return floorQuotient(x[0], x[1]);
}

Expr numberRemainder(Emitter& code, const Exprs& x) {
  if (x[0].isFloat()) return (x[1] + x[0] % x[1]) % x[1];
  code.require(x[1] != 0);
  return floorRemainder(x[0], x[1]);
}

void emitDivmod(Call& call) {
  if (placeholderFor(call.raw(0), 0).isDouble() != placeholderFor(call.raw(1), 0).isDouble()) {
    throw Refusal("TorchScript loses precision on an int and a float; make both floats");
  }
  onNumbers([](Emitter& code, const Exprs& x) {
    code.require(x[1] != 0);
    const Expr rest = floorRemainder(x[0], x[1]);
    return Exprs{x[0].isFloat() ? (x[0] - rest) / x[1] : floorQuotient(x[0], x[1]), rest};
  })(call);
}

Expr numberPower(Emitter& code, const Exprs& x) {
  const Expr base = real(x[0]);
  const Expr exponent = real(x[1]);
  code.require(!((base == 0) & (exponent < 0)));
  if ((exponent == 2).known() == 1) return base * base;
  // The C library's pow is exact where the result is a whole number, and programs count on that.
  const Expr value = apply(Op::Pow, base, exponent);
  const Expr isCounting = (exponent == floor(exponent)) & (abs(exponent) < 64) & (base == floor(base));
  const Exprs product = code.fold({6}, kCheap, {code.literal(Type::F64, 1), base, abs(exponent).to(Type::I32)},
                                  [](const Index&, const Exprs& state) {
                                    return Exprs{select((state[2] & 1) != 0, state[0] * state[1], state[0]),
                                                 state[1] * state[1], apply(Op::Shr, state[2], 1)};
                                  });
  const Expr isExact = isCounting & ((abs(product[0]) <= 0x1p53) | (abs(base) == 2));
  const Expr general = select(isExact, select(exponent < 0, 1 / product[0], product[0]), value);
  return select((exponent == 0.5) & (base > 0), sqrt(base), general);
}

Expr rangeLength(Emitter& code, const Exprs& x) {
  const Expr step = x[2];
  code.require(step != 0);
  const Expr span = select(step > 0, x[1] - x[0], x[0] - x[1]);
  return select(select(step > 0, x[0]<x[1], x[0]> x[1]), 1 + (span - 1) / abs(step), 0);
}

Expr greatestCommonDivisor(Emitter& code, const Exprs& x) {
  const Exprs state = code.beginLoop(code.number(kernel::kUnboundedTrips), x[1] != 0, x);
  const Expr rest = state[1] % state[2];
  return abs(code.endLoop(rest != 0, {state[2], rest})[0]);
}

/// TorchScript checks the result of `item()` against an int32, though not a value that it knows to be a float.
void emitInt(Call& call) {
  const Expr number = call.code().number(call.raw(0));
  if (number.isFloat() && call.node()->input(0)->type()->kind() == c10::TypeKind::NumberType) {
    call.code().require(fitsIn(number, at::kInt));
  }
  ofOne([](Expr x) { return x; })(call);
}

}  // namespace

OperatorRows numberRows() {
  return {
      {"Float Bool", ofOne([](Expr x) { return x; })},
      {"Int", emitInt},
      {"add", direct(Op::Add)},
      {"sub", direct(Op::Sub)},
      {"mul", direct(Op::Mul)},
      {"neg", direct(Op::Neg)},
      {"div", ofReals(Op::Div)},
      {"floordiv", checked(numberQuotient)},
      {"remainder", checked(numberRemainder)},
      {"divmod", emitDivmod},
      {"pow", checked(numberPower)},
      {"gcd", checked(greatestCommonDivisor)},
      {"prim::abs", direct(Op::Abs)},
      {"prim::min", ofTwo([](Expr a, Expr b) { return select(a < b, a, b); })},
      {"prim::max", ofTwo([](Expr a, Expr b) { return select(a > b, a, b); })},
      {"eq", direct(Op::Eq)},
      {"ne", direct(Op::Ne)},
      {"lt", direct(Op::Lt)},
      {"le", direct(Op::Le)},
      {"gt", ofTwo([](Expr a, Expr b) { return a > b; })},
      {"ge", ofTwo([](Expr a, Expr b) { return a >= b; })},
      {"__not__", direct(Op::Not)},
      {"__and__", direct(Op::And)},
      {"__or__", direct(Op::Or)},
      {"__xor__", direct(Op::Xor)},
      // The interpreter leaves a count out of range to the processor, which keeps its low bits.
      {"__lshift__", ofTwo([](Expr a, Expr b) { return apply(Op::Shl, a, b & 63); })},
      {"__rshift__", ofTwo([](Expr a, Expr b) { return apply(Op::Shr, a, b & 63); })},
      {"__range_length", checked(rangeLength)},
      {"__derive_index", checked([](Emitter&, const Exprs& x) { return x[1] + x[0] * x[2]; })},
      {"floor", toInteger(Op::Floor)},
      {"ceil", toInteger(Op::Ceil)},
      {"round", ofReals(Op::RoundEven)},
      {"isnan", ofOne(isNan)},
      {"isinf", ofOne(isInfinite)},
      {"isfinite", ofOne(isFinite)},
      {"degrees", ofOne([](Expr x) { return real(x) * (180 / std::numbers::pi); })},
      {"radians", ofOne([](Expr x) { return real(x) * (std::numbers::pi / 180); })},
      {"log", checked([](Emitter&, const Exprs& x) {
         return x.size() == 1 ? log(real(x[0])) : log(real(x[0])) / log(real(x[1]));
       })},
      {"fabs", ofReals(Op::Abs)},
      {"fmod", ofReals(Op::Rem)},
      {"copysign", ofReals(Op::CopySign)},
      {"sqrt", ofReals(Op::Sqrt)},
      {"exp", ofReals(Op::Exp)},
      {"expm1", ofReals(Op::Expm1)},
      {"log10", ofReals(Op::Log10)},
      {"log1p", ofReals(Op::Log1p)},
      {"sin", ofReals(Op::Sin)},
      {"cos", ofReals(Op::Cos)},
      {"tan", ofReals(Op::Tan)},
      {"asin", ofReals(Op::Asin)},
      {"acos", ofReals(Op::Acos)},
      {"atan", ofReals(Op::Atan)},
      {"atan2", ofReals(Op::Atan2)},
      {"sinh", ofReals(Op::Sinh)},
      {"cosh", ofReals(Op::Cosh)},
      {"tanh", ofReals(Op::Tanh)},
      {"asinh", ofReals(Op::Asinh)},
      {"acosh", ofReals(Op::Acosh)},
      {"atanh", ofReals(Op::Atanh)},
      {"erf", ofReals(Op::Erf)},
      {"erfc", ofReals(Op::Erfc)},
      {"lgamma", ofReals(Op::Lgamma)},
  };
}

}  // namespace cfopt::translate

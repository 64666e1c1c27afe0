#include "codegen/cpu/math/expand.h"

#include <cmath>
#include <map>

#include "codegen/cpu/math/functions.h"
#include "kernel/passes/passes.h"
#include "kernel/rewriter.h"

namespace cfopt::codegen {
namespace math {
namespace {

const std::map<Op, Expr (*)(Expr)> kUnaryFunctions{
    {Op::Exp, exp},     {Op::Exp2, exp2}, {Op::Expm1, expm1}, {Op::Log, log},   {Op::Log2, log2},   {Op::Log10, log10},
    {Op::Log1p, log1p}, {Op::Sinh, sinh}, {Op::Cosh, cosh},   {Op::Tanh, tanh}, {Op::Asinh, asinh}, {Op::Acosh, acosh},
    {Op::Atanh, atanh}, {Op::Erf, erf},   {Op::Tan, tan},     {Op::Asin, asin}, {Op::Acos, acos},   {Op::Atan, atan}};
const std::map<Op, Expr (*)(Expr, Expr)> kBinaryFunctions{{Op::Pow, pow}, {Op::Atan2, atan2}, {Op::Hypot, hypot}};

// Exact: the rounded quotient is at most one too large, and the product is fused.
Expr floatRemainder(Expr a, Expr b) {
  const Expr divisor = abs(b), quotient = trunc(abs(a) / divisor), rest = fma(-quotient, divisor, abs(a));
  const Expr isUsual = (quotient < std::ldexp(1.0L, a.fractionBits())) & (divisor < HUGE_VALL);
  return unless(!isUsual, [&] { return apply(Op::Rem, a, b); }, copySign(select(rest < 0, rest + divisor, rest), a));
}

/// Integers below 2^51 pass to and from the low bits of an F64, which takes no conversion.
struct SmallIntegers {
  explicit SmallIntegers(Expr integer) : shift(integer.bitcast().constant(roundingShift(integer))) {}

  static Expr exclude(Expr x) { return !(((x + 0x1p51L) & -0x1p52L) == 0); }
  Expr toReal(Expr x) const { return (x + shift.bitcast()).bitcast() - shift; }
  Expr toInteger(Expr x) const { return (x + shift).bitcast() - shift.bitcast(); }

  Expr shift;
};

// The quotient of two integers that an F64 holds never rounds up to the next integer.
Expr integerDivision(Op op, Expr a, Expr b) {
  if (!a.isDouble()) {
    const Expr quotient = (a.to(Type::F64) / b.to(Type::F64)).to(Type::I32);
    return op == Op::Div ? quotient : a - quotient * b;
  }
  const SmallIntegers small(a);
  const Expr x = small.toReal(a), y = small.toReal(b), quotient = trunc(x / y);
  return unless(
      SmallIntegers::exclude(a) | SmallIntegers::exclude(b), [&] { return apply(op, a, b); },
      small.toInteger(op == Op::Div ? quotient : fma(-quotient, y, x)));
}

Expr convertI64(Expr x, Type to) {
  const auto exactly = [&] { return x.to(to); };
  if (to == Type::I64) return unless(!(abs(x) < 0x1p31L), exactly, x.to(Type::I32).to(Type::I64));
  return unless(SmallIntegers::exclude(x), exactly, SmallIntegers(x).toReal(x).to(to));
}

class Expander : public kernel::Rewriter {
 public:
  Expander(const kernel::Kernel& source, const std::vector<bool>& varying, bool convertsI64)
      : Rewriter(source), varying_(varying), convertsI64_(convertsI64) {
    noteBlocks(source.body);
  }

 private:
  void noteBlocks(const kernel::Block& block) {
    for (const kernel::Instruction& instruction : block.instructions) {
      if (instruction.op == Op::Sin || instruction.op == Op::Cos) blocks_[&instruction] = &block;
      for (const kernel::Block& inner : instruction.blocks) noteBlocks(inner);
    }
  }

  void rewrite(const kernel::Instruction& instruction) override {
    const bool isOperation = isPure(instruction.op) && instruction.op != Op::Constant;
    if (const auto expansion = isOperation ? expand(instruction) : std::nullopt) {
      return bind(instruction.results[0], expansion->value());
    }
    copy(instruction);
  }

  std::optional<Expr> expand(const kernel::Instruction& instruction) {
    const Op op = instruction.op;
    const Expr a{build_, mapped(instruction.operands.front())}, b{build_, mapped(instruction.operands.back())};
    const Type type = source_.types[instruction.results[0]];
    if (op == Op::Sin || op == Op::Cos) {
      const std::pair key(blocks_.at(&instruction), a.value());
      if (!angles_.contains(key)) angles_.emplace(key, sinAndCos(a));
      return op == Op::Sin ? angles_.at(key).first : angles_.at(key).second;
    }
    if (kUnaryFunctions.contains(op)) return kUnaryFunctions.at(op)(a);
    if (kBinaryFunctions.contains(op)) return kBinaryFunctions.at(op)(a, b);
    if (op == Op::Rem && isFloat(type)) return floatRemainder(a, b);
    if (!varying_[instruction.results[0]]) return std::nullopt;
    if ((op == Op::Div || op == Op::Rem) && isInteger(type) && !build_.isConstant(b.value())) {
      return integerDivision(op, a, b);
    }
    const bool isWideConversion = (type == Type::I64 && isFloat(a.type())) || (isFloat(type) && a.type() == Type::I64);
    if (op == Op::Cast && isWideConversion && !convertsI64_) return convertI64(a, type);
    return std::nullopt;
  }

  const std::vector<bool>& varying_;
  bool convertsI64_;
  // A sine and a cosine in one block share their rare path.
  std::map<const kernel::Instruction*, const kernel::Block*> blocks_;
  std::map<std::pair<const kernel::Block*, kernel::Value>, std::pair<Expr, Expr>> angles_;
};

}  // namespace
}  // namespace math

kernel::Kernel expandMath(const kernel::Kernel& kernel, const std::vector<bool>& varying, bool convertsI64) {
  return removeDeadCode(math::Expander(kernel, varying, convertsI64).run());
}

bool isRarePath(const kernel::Block& side) {
  using kernel::Op;
  if (side.instructions.empty()) return false;
  const Op op = side.instructions[0].op;
  if (isApproximate(op)) return op != Op::Erfc && op != Op::Lgamma;
  return side.instructions.size() == 1 && (op == Op::Div || op == Op::Rem || op == Op::Cast);
}

}  // namespace cfopt::codegen

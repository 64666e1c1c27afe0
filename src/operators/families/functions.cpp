// Exponentials, logarithms, trigonometry and special functions.
#include "operators/families/families.h"
#include "operators/forms/elementwise.h"

namespace cfopt::forms {
namespace {

Expr logAddExp(Expr a, Expr b) {
  return select(isInfinite(a) & (a == b), a, max(a, b) + log1p(exp(-abs(a - b))));
}

Expr logit(X x) {
  Expr p = x[0];
  if (x.call.has("eps") && x.call["eps"].toDouble() >= 0) {
    if (x.call["eps"].toDouble() > 0.5) throw Refusal("its lower bound is above the upper");
    const Expr low = x.call.scalar("eps", x.dtype);
    p = min(max(p, low), x.rounded(1 - low));
  }
  return log(p / (1 - p));
}

}  // namespace

Rows functionRows() {
  return {
      {"exp", kSimple | kSingular, unary(Op::Exp)},
      {"exp2", kSimple | kSingular, unary(Op::Exp2)},
      {"expm1", kSimple | kSingular, unary(Op::Expm1)},
      {"log", kSimple | kSingular, unary(Op::Log)},
      {"log2", kSimple | kSingular, unary(Op::Log2)},
      {"log10", kSimple | kSingular, unary(Op::Log10)},
      {"log1p", kSimple | kSingular, unary(Op::Log1p)},
      {"sin", kSimple, unary(Op::Sin)},
      {"cos", kSimple, unary(Op::Cos)},
      {"tan", kSimple | kSingular, unary(Op::Tan)},
      {"asin", kSimple | kSingular, unary(Op::Asin)},
      {"acos", kSimple | kSingular, unary(Op::Acos)},
      {"atan", kSimple, unary(Op::Atan)},
      {"sinh", kSimple | kSingular, unary(Op::Sinh)},
      {"cosh", kSimple | kSingular, unary(Op::Cosh)},
      {"tanh", kSimple, unary(Op::Tanh)},
      {"asinh", kElementwise, unary(Op::Asinh)},
      {"acosh", kSimple | kSingular, unary(Op::Acosh)},
      {"atanh", kSimple | kSingular, unary(Op::Atanh)},
      {"erf", kSimple, unary(Op::Erf)},
      {"erfc", kElementwise, unary(Op::Erfc)},
      {"lgamma", kElementwise, unary(Op::Lgamma)},
      {"atan2", kSimple | kSingular, binary(Op::Atan2, kTranscendental)},
      {"hypot", kElementwise, binary(Op::Hypot, kTranscendental)},
      {"logaddexp", kElementwise, binary(logAddExp, kTranscendental)},
      {"logit", kSimple | kSingular, elementwise(1, logit, kTranscendental)},
      {"xlogy", kElementwise,
       binary([](Expr a, Expr b) { return select((a == 0) & !isNan(b), 0, a * log(b)); }, kTranscendental)},
      {"sinc", kElementwise,
       unary([](Expr x) { return select(x == 0, 1, apply(Op::Sin, x * M_PI) / (x * M_PI)); }, kTranscendental)},
  };
}

}  // namespace cfopt::forms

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

Expr logitSlope(D x) {
  const bool isBounded = x.call.has("eps") && x.call["eps"].toDouble() >= 0;
  const Expr low = isBounded ? x.call.scalar("eps", x.dtype) : x.g.constant(0);
  return select((x[0] < low) | (x[0] > 1 - low), isBounded ? 0.0 : NAN, x.g / abs(x[0] * (1 - x[0])));
}

Expr timesLog(Expr a, Expr b) {
  return select((a == 0) & !isNan(b), 0, a * log(b));
}

Exprs timesLogSlopes(D x) {
  return {select((x[0] == 0) & (x.unrounded(1) <= 0), 0, timesLog(x.g, x[1])), x.g * x[0] / x[1]};
}

Exprs angleSlopes(D x) {
  const Expr square = x[0] * x[0] + x[1] * x[1], inverse = select(square == 0, 0, 1 / square);
  return {x.g * x[1] * inverse, x.g * -x[0] * inverse};
}

Expr sincSlope(D x) {
  const Expr angle = x[0] * M_PI;
  return select(x[0] * angle == 0, 0, x.g * ((angle * apply(Op::Cos, angle) - apply(Op::Sin, angle)) / (x[0] * angle)));
}

/// Reflects a negative argument, steps up to where the asymptotic series is exact to a double, and sums that.
Expr digamma(Expr x) {
  constexpr int kSteps = 10;
  Expr z = select(x < 0, 1 - x, x), total = select(x < 0, -M_PI / apply(Op::Tan, M_PI * (x - trunc(x))), 0);
  for (int step = 0; step < kSteps; ++step, z = z + 1) total = total - 1 / z;
  Expr series = x.constant(0);
  for (const double term : {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12})
    series = (series + term) / (z * z);
  return select((x < 0) & (x == trunc(x)), NAN, total + log(z) - 0.5 / z - series);
}

}  // namespace

Rows functionRows() {
  constexpr uint32_t kSmooth = kSimple | kSlow;
  constexpr uint32_t kSteep = kSmooth | kSingular;
  const auto times = [](Op op, double factor) {
    return slope([=](D x) { return x.g * (apply(op, x[0]) * factor); }, kTranscendental);
  };
  const auto bell = [](double height) {
    return slope([=](D x) { return height * exp(-(x[0] * x[0])) * x.g; }, kTranscendental);
  };
  return {
      {"exp", kSteep | kSavesResult, unary(Op::Exp), slope([](D x) { return x.g * x.y; })},
      {"exp2", kSteep | kSavesResult, unary(Op::Exp2), slope([](D x) { return x.g * x.y * M_LN2; })},
      {"expm1", kSteep | kSavesResult, unary(Op::Expm1), slope([](D x) { return x.g * (x.y + 1); })},
      {"log", kSteep, unary(Op::Log), slope([](D x) { return x.g / x[0]; })},
      {"log2", kSteep, unary(Op::Log2), slope([](D x) { return x.g / (x[0] * M_LN2); })},
      {"log10", kSteep, unary(Op::Log10), slope([](D x) { return x.g / (x[0] * M_LN10); })},
      {"log1p", kSteep, unary(Op::Log1p), slope([](D x) { return x.g / (x[0] + 1); })},
      {"sin", kSmooth, unary(Op::Sin), times(Op::Cos, 1)},
      {"cos", kSmooth, unary(Op::Cos), times(Op::Sin, -1)},
      {"tan", kSteep | kSavesResult, unary(Op::Tan), slope([](D x) { return x.g * (1 + x.y * x.y); })},
      {"asin", kSteep, unary(Op::Asin), slope([](D x) { return x.g / sqrt(1 - x[0] * x[0]); })},
      {"acos", kSteep, unary(Op::Acos), slope([](D x) { return -x.g / sqrt(1 - x[0] * x[0]); })},
      {"atan", kSmooth, unary(Op::Atan), slope([](D x) { return x.g / (x[0] * x[0] + 1); })},
      {"sinh", kSteep, unary(Op::Sinh), times(Op::Cosh, 1)},
      {"cosh", kSteep, unary(Op::Cosh), times(Op::Sinh, 1)},
      {"tanh", kSmooth | kSavesResult, unary(Op::Tanh), slope([](D x) { return x.g * fma(-x.y, x.y, 1); })},
      {"asinh", kElementwise | kSlow, unary(Op::Asinh), slope([](D x) { return x.g / sqrt(x[0] * x[0] + 1); })},
      {"acosh", kSteep, unary(Op::Acosh), slope([](D x) { return x.g / sqrt(x[0] * x[0] - 1); })},
      {"atanh", kSteep, unary(Op::Atanh), slope([](D x) { return x.g / (1 - x[0] * x[0]); })},
      {"erf", kSmooth, unary(Op::Erf), bell(M_2_SQRTPI)},
      {"erfc", kElementwise | kSlow, unary(Op::Erfc), bell(-M_2_SQRTPI)},
      {"lgamma", kElementwise | kSlow, unary(Op::Lgamma),
       slope([](D x) { return x.g * digamma(x[0]); }, kTranscendental)},
      {"atan2", kSteep, binary(Op::Atan2, kTranscendental), slopes(2, angleSlopes)},
      {"hypot", kElementwise | kSlow, binary(Op::Hypot, kTranscendental),
       slopes(2, [](D x) { return Exprs{x.g * x[0] / x.y, x.g * x[1] / x.y}; })},
      {"logaddexp", kElementwise | kSlow, binary(logAddExp, kTranscendental),
       slopes(
           2, [](D x) { return Exprs{x.g / (1 + exp(x[1] - x[0])), x.g / (1 + exp(x[0] - x[1]))}; }, kTranscendental)},
      {"logit", kSteep, elementwise(1, logit, kTranscendental), slope(logitSlope)},
      {"xlogy", kElementwise | kSlow, binary(timesLog, kTranscendental), slopes(2, timesLogSlopes, kTranscendental)},
      {"sinc", kElementwise | kSlow,
       unary([](Expr x) { return select(x == 0, 1, apply(Op::Sin, x * M_PI) / (x * M_PI)); }, kTranscendental),
       slope(sincSlope, kTranscendental)},
  };
}

}  // namespace cfopt::forms

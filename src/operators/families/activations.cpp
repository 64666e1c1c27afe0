// The activations of torch.nn.functional.
#include "operators/families/families.h"
#include "operators/forms/elementwise.h"

namespace cfopt::forms {
namespace {

Expr sigmoid(Expr x) {
  return 1 / (1 + exp(-x));
}

Expr gelu(X x) {
  const Expr v = x[0];
  if (x.call["approximate"].toStringRef() == "none") return v * 0.5 * (1 + apply(Op::Erf, v * M_SQRT1_2));
  return 0.5 * v * (1 + tanh(M_SQRT2 * M_2_SQRTPI * 0.5 * (v + 0.044715 * (v * v * v))));
}

Expr geluSlope(D x) {
  const Expr v = x[0];
  constexpr double kRoot = M_SQRT2 * M_2_SQRTPI * 0.5;  // Of 2 / pi.
  if (x.call["approximate"].toStringRef() == "none")
    return x.g * (0.5 * (1 + apply(Op::Erf, v * M_SQRT1_2)) + v * (0.5 * kRoot * exp(v * v * -0.5)));
  const Expr t = tanh(kRoot * (v + 0.044715 * (v * v * v)));
  return x.g * (0.5 * (1 + t) + 0.5 * v * (1 - t * t) * (kRoot * (1 + 3 * 0.044715 * (v * v))));
}

Expr mishSlope(D x) {
  const Expr t = tanh(log1p(exp(x[0])));
  return x.g * (t + x[0] * sigmoid(x[0]) * (1 - t * t));
}

Expr logSigmoidSlope(D x) {
  const Expr z = exp(-abs(x[0])), tail = z / (1 + z);
  return x.g * select(x[0] < 0, 1 - tail, tail);
}

Expr exponentialUnitSlope(D x, Term alpha, Term scale, Term inputScale) {
  return select(x[0] <= 0, x.g * inputScale * (alpha.like(x.g) * scale) * exp(x[0] * inputScale), x.g * scale);
}

Expr exponentialUnit(Expr x, Term alpha, Term scale, Term inputScale) {
  return select(x > 0, x * scale, apply(Op::Expm1, x * inputScale) * (alpha.like(x) * scale));
}

Expr softplus(X x) {
  const Expr beta = x.parameter("beta");
  return select(x[0] * beta > x.parameter("threshold"), x[0], log1p(exp(x[0] * beta)) / beta);
}

Expr softplusSlope(D x) {
  const Expr scaled = x[0] * x.parameter("beta"), z = exp(scaled);
  return select(scaled > x.parameter("threshold"), x.g, x.g * z / (z + 1));
}

Expr softshrink(X x) {
  x.call[1];  // A negative width is an error, which only a constant shows.
  const Expr width = x.parameter(1);
  return select(x[0] > width, x[0] - width, select(x[0] < -width, x[0] + width, x[0] * 0));
}

}  // namespace

Rows activationRows() {
  constexpr double kSeluAlpha = 1.6732632423543772848170429916717;
  constexpr double kSeluScale = 1.0507009873554804934193349852946;
  const auto smooth = [](Formula formula) { return elementwise(1, std::move(formula), kTranscendental); };
  const auto bound = [](X x, int position) { return boundAt(x.call, position, x.dtype); };
  const auto smoothSlope = [](std::function<Expr(D)> formula) { return slope(std::move(formula), kTranscendental); };
  const auto inside = [](D x, Term low, Term high) { return select((x[0] <= low) | (x[0] >= high), 0, x.g); };
  const Derivative outside = slope([=](D x) { return select(abs(x[0]) <= bound(x, 1), 0, x.g); });
  const auto inverseOfAlpha = [](X x) { return 1 / x.call[1].toScalar().toDouble(); };
  return {
      {"relu", kSimple | kSavesResult, unary([](Expr x) { return select(x < 0, 0, x); }),
       slope([](D x) { return select(x.y <= 0, 0, x.g); })},
      {"relu6", kElementwise, unary([](Expr x) { return min(max(x, 0), 6); }),
       slope([=](D x) { return inside(x, 0, 6); })},
      {"hardtanh", kElementwise, elementwise(1, [=](X x) { return min(max(x[0], bound(x, 1)), bound(x, 2)); }),
       slope([=](D x) { return inside(x, bound(x, 1), bound(x, 2)); })},
      {"threshold", kElementwise,
       elementwise(1, [](X x) { return select(x[0] <= x.parameter(1), x.parameter(2), x[0]); }),
       slope([](D x) { return select(x[0] <= x.parameter(1), 0, x.g); })},
      {"leaky_relu", kElementwise, elementwise(1, [](X x) { return select(x[0] > 0, x[0], x[0] * x.parameter(1)); }),
       slope([](D x) { return select(x[0] > 0, x.g, x.g * x.parameter(1)); })},
      {"hardsigmoid", kElementwise, unary([](Expr x) { return min(max(x + 3, 0), 6) / 6; }),
       slope([](D x) { return select(abs(x[0]) < 3, x.g / 6, 0); })},
      {"hardswish", kElementwise, unary([](Expr x) { return x * min(max(x + 3, 0), 6) / 6; }),
       slope([](D x) { return select(x[0] <= -3, 0, select(x[0] < 3, x.g * (x[0] / 3 + 0.5), x.g)); })},
      {"hardshrink", kElementwise, elementwise(1, [=](X x) { return select(abs(x[0]) <= bound(x, 1), 0, x[0]); }),
       outside},
      {"softshrink", kElementwise, elementwise(1, softshrink), outside},
      {"sigmoid", kSimple | kSlow | kSavesResult, unary(sigmoid, kTranscendental),
       slope([](D x) { return x.g * (1 - x.y) * x.y; })},
      {"log_sigmoid", kElementwise | kSlow, smooth([](X x) { return min(x[0], 0) - log1p(exp(-abs(x[0]))); }),
       smoothSlope(logSigmoidSlope)},
      {"silu", kElementwise | kSlow, smooth([](X x) { return x[0] / (1 + exp(-x[0])); }),
       smoothSlope([](D x) { return x.g * sigmoid(x[0]) * (1 + x[0] * (1 - sigmoid(x[0]))); })},
      {"mish", kElementwise | kSlow, smooth([](X x) { return x[0] * tanh(log1p(exp(x[0]))); }), smoothSlope(mishSlope)},
      {"gelu", kElementwise | kSlow, smooth(gelu), smoothSlope(geluSlope)},
      {"softplus", kElementwise | kSlow, smooth(softplus), smoothSlope(softplusSlope)},
      {"elu", kElementwise | kSlow,
       smooth([](X x) { return exponentialUnit(x[0], x.parameter(1), x.parameter(2), x.parameter(3)); }),
       smoothSlope([](D x) { return exponentialUnitSlope(x, x.parameter(1), x.parameter(2), x.parameter(3)); })},
      {"selu", kElementwise | kSlow, smooth([=](X x) { return exponentialUnit(x[0], kSeluAlpha, kSeluScale, 1); }),
       smoothSlope([=](D x) { return exponentialUnitSlope(x, kSeluAlpha, kSeluScale, 1); })},
      {"celu", kElementwise | kSlow,
       smooth([=](X x) { return exponentialUnit(x[0], x.parameter(1), 1, inverseOfAlpha(x)); }),
       smoothSlope([=](D x) { return exponentialUnitSlope(x, x.parameter(1), 1, inverseOfAlpha(x)); })},
  };
}

}  // namespace cfopt::forms

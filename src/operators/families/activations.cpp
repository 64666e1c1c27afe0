// The activations of torch.nn.functional, and dropout.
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

Expr exponentialUnit(Expr x, Term alpha, Term scale, Term inputScale) {
  return select(x > 0, x * scale, apply(Op::Expm1, x * inputScale) * (alpha.like(x) * scale));
}

Expr softplus(X x) {
  const Expr beta = x.parameter("beta");
  return select(x[0] * beta > x.parameter("threshold"), x[0], log1p(exp(x[0] * beta)) / beta);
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
  return {
      {"relu", kSimple, unary([](Expr x) { return select(x < 0, 0, x); })},
      {"relu6", kElementwise, unary([](Expr x) { return min(max(x, 0), 6); })},
      {"hardtanh", kElementwise, elementwise(1, [=](X x) { return min(max(x[0], bound(x, 1)), bound(x, 2)); })},
      {"threshold", kElementwise,
       elementwise(1, [](X x) { return select(x[0] <= x.parameter(1), x.parameter(2), x[0]); })},
      {"leaky_relu", kElementwise, elementwise(1, [](X x) { return select(x[0] > 0, x[0], x[0] * x.parameter(1)); })},
      {"hardsigmoid", kElementwise, unary([](Expr x) { return min(max(x + 3, 0), 6) / 6; })},
      {"hardswish", kElementwise, unary([](Expr x) { return x * min(max(x + 3, 0), 6) / 6; })},
      {"hardshrink", kElementwise, elementwise(1, [=](X x) { return select(abs(x[0]) <= bound(x, 1), 0, x[0]); })},
      {"softshrink", kElementwise, elementwise(1, softshrink)},
      {"sigmoid", kSimple, unary(sigmoid, kTranscendental)},
      {"log_sigmoid", kElementwise, smooth([](X x) { return min(x[0], 0) - log1p(exp(-abs(x[0]))); })},
      {"silu", kElementwise, smooth([](X x) { return x[0] / (1 + exp(-x[0])); })},
      {"mish", kElementwise, smooth([](X x) { return x[0] * tanh(log1p(exp(x[0]))); })},
      {"gelu", kElementwise, smooth(gelu)},
      {"softplus", kElementwise, smooth(softplus)},
      {"elu", kElementwise,
       smooth([](X x) { return exponentialUnit(x[0], x.parameter(1), x.parameter(2), x.parameter(3)); })},
      {"selu", kElementwise, smooth([=](X x) { return exponentialUnit(x[0], kSeluAlpha, kSeluScale, 1); })},
      {"celu", kElementwise,
       smooth([](X x) { return exponentialUnit(x[0], x.parameter(1), 1, 1 / x.call[1].toScalar().toDouble()); })},
      // In a kernel it can only be off, and so a view.
      {"dropout", kMaybeView, emitView},
      {"feature_dropout alpha_dropout feature_alpha_dropout", kMaybeView},
  };
}

}  // namespace cfopt::forms

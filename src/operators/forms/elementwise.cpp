#include "operators/forms/elementwise.h"

#include "operators/forms/totals.h"

#include "support/symbols.h"

namespace cfopt::forms {

// One that an integer dtype cannot hold has no effect in PyTorch 2.16; earlier, -1 was uint8's 255.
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

namespace {

/// The arguments that are promoted together.
struct Operands {
  Operands(Call& call, int arity, const Style& style) : call(call), style(style) {
    for (int position = 0; position < arity; ++position) {
      if (call.has(position)) positions.push_back(position);
    }
    dtype = call.commonDtype(positions);
    if (at::isFloatingType(call.dtype()) && !at::isFloatingType(dtype)) dtype = call.dtype();
    views = c10::fmap(positions, [&](int position) {
      const bool isChecked = style.checksNumbers && !call.raw(position).isTensor();
      return isChecked ? View::of(boundAt(call, position, dtype)) : call.view(position);
    });
  }

  Element at(const Index& index) const {
    // As ATen does for mul_.
    const bool swapsOperands =
        call.node()->kind() == aten::mul && call.node()->hasAttribute(cf::reuses) && !call.raw(1).isTensor();
    Element element{call, dtype, {}};
    for (const View& operand : views) {
      const bool isPrecise =
          style.keepsScalarPrecise && !swapsOperands && element.operands.size() == 1 && operand.numel() == 1;
      element.operands.push_back(operand.load(index, isPrecise ? at::toOpMathType(dtype) : dtype));
    }
    return element;
  }

  Call& call;
  const Style& style;
  std::vector<int> positions;
  at::ScalarType dtype;
  std::vector<View> views;
};

}  // namespace

KernelForm elementwise(int arity, Formula formula, Style style) {
  return [=, formula = std::move(formula)](Call& call) {
    const Operands operands(call, arity, style);
    call.define(style.weight, [&](const Index& index) { return formula(operands.at(index)); });
  };
}

Derivative slopes(int arity, std::function<Exprs(D)> formula, Style style) {
  return [=, formula = std::move(formula)](Pullback& back) {
    const Operands operands(back.call, arity, style);
    const View result = back.result();
    const auto targets = c10::fmap(operands.positions, [&](int position) { return back.target(position); });
    accumulate(back.code(), result.sizes, style.weight, targets, [&](const Index& index) {
      const Element element = operands.at(index);
      const Expr y = result.load(index).to(element[0].type());
      return formula({element, y, back.gradient.load(index).to(y.type())});
    });
  };
}

Derivative slope(std::function<Expr(D)> formula, Style style) {
  return slopes(1, [formula = std::move(formula)](D x) { return Exprs{formula(x)}; }, style);
}

KernelForm unary(Expr (*formula)(Expr), Style style) {
  return elementwise(1, [=](X x) { return formula(x[0]); }, style);
}

KernelForm binary(Expr (*formula)(Expr, Expr), Style style) {
  return elementwise(2, [=](X x) { return formula(x[0], x[1]); }, style);
}

KernelForm unary(Op op, Style style) {
  return elementwise(1, [=](X x) { return apply(op, x[0]); }, style);
}

KernelForm binary(Op op, Style style) {
  return elementwise(2, [=](X x) { return apply(op, x[0], x[1]); }, style);
}

}  // namespace cfopt::forms

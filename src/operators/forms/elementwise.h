// Kernel forms that compute each element from the same place of their operands, by the formulas of ATen's CPU kernels.
#pragma once

#include <ATen/OpMathType.h>

#include "operators/forms/pullback.h"
#include "operators/operators.h"

namespace cfopt::forms {

/// The operands at one place, in the dtype that the operator computes in.
struct Element {
  Call& call;
  at::ScalarType dtype;
  Exprs operands;

  Expr operator[](size_t position) const { return operands.at(position); }
  /// A number argument that takes no part in promotion.
  Expr parameter(const ArgumentKey& key) const { return call.scalar(key, at::toOpMathType(dtype)); }
  /// The operand, or a double if it is a Python number.
  Expr unrounded(int position) const {
    return call.raw(position).isTensor() ? operands.at(position) : call.code().number(call.raw(position)).to(Type::F64);
  }
  Expr rounded(Expr value) const { return value.to(dtype); }
};

using X = const Element&;
using Formula = std::function<Expr(const Element&)>;

struct Style {
  int64_t weight = kPlain;
  /// A second operand with one element is not rounded to half precision first.
  bool keepsScalarPrecise = false;
  /// A number that does not fit the dtype is an error, rather than wrapped.
  bool checksNumbers = false;
};

inline constexpr Style kTranscendental{.weight = kCostly};
inline constexpr Style kScaling{.keepsScalarPrecise = true};
inline constexpr Style kBounding{.checksNumbers = true};

/// A bound of `clamp`, as `dtype`.
Expr boundAt(Call& call, int position, at::ScalarType dtype);

/// The first `arity` arguments are promoted together.
KernelForm elementwise(int arity, Formula formula, Style style = {});
KernelForm unary(Expr (*formula)(Expr), Style style = {});
KernelForm binary(Expr (*formula)(Expr, Expr), Style style = {});
KernelForm unary(Op op, Style style = kTranscendental);
KernelForm binary(Op op, Style style = {});

/// With the result and its gradient at that place.
struct Slope : Element {
  Expr y;
  Expr g;
};

using D = const Slope&;

/// `formula` gives a gradient for each of the first `arity` arguments.
Derivative slopes(int arity, std::function<Exprs(D)> formula, Style style = {});
Derivative slope(std::function<Expr(D)> formula, Style style = {});

/// For an operator that gives one of its first `arity` arguments, chosen by their order. How it shares a gradient among
/// equal ones, or with a NaN, differs between releases of PyTorch, so autograd is asked.
Derivative byOrder(int arity);

}  // namespace cfopt::forms

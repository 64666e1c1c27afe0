// Operators that work along some dimensions, for each place in the others.
#pragma once

#include "operators/forms/pullback.h"
#include "operators/forms/totals.h"
#include "operators/operators.h"

namespace cfopt::forms {

using Dims = std::vector<int64_t>;
using Views = std::vector<View>;

/// The argument "dim" as a rising list. If it is missing, None or empty, that is every dimension.
Dims dimsOf(const Call& call, int64_t rank);

/// A result that lost `dims`, with them put back at size 1.
View withDimsKept(View result, const Dims& dims, int64_t rank);

/// Visits what is left of each view when all dimensions but `dims` are fixed. The views have one rank, and broadcast.
void forEachLine(Code& code, const Views& views, const Dims& dims, int64_t weight,
                 c10::function_ref<void(const Views&)> visit);

/// The greatest (Max) or least (Min) element of a line that is not empty.
Expr extremeOf(Code& code, const View& elements, Op op);

using Terms = c10::function_ref<Expr(const Index&)>;

/// The elements that make one element of the result.
struct Line {
  Call& call;
  View view;
  at::ScalarType dtype;  // Of the result.

  Code& code() const { return call.code(); }
  Expr at(const Index& index) const { return view.load(index).to(dtype); }
  Expr literal(double value) const { return code().literal(arithmeticTypeOf(dtype), value); }
  Expr combine(Op op, Expr initial, Terms term, int64_t weight = kPlain) const {
    return reduce(code(), view.sizes, weight, op, initial, term);
  }
  Expr sum(Terms term, int64_t weight = kPlain) const { return combine(Op::Add, literal(0), term, weight); }
  Expr sum() const {
    return sum([&](const Index& index) { return at(index); });
  }
};

/// The mean and the sum of squared distances from it. Equal elements give exactly 0, as they do in ATen.
std::pair<Expr, Expr> momentsOf(const Line& line);

/// Visits the lines of the first argument, its target, the result and the gradient.
void forEachLineBack(Pullback& back, int64_t weight, c10::function_ref<void(const Views&)> visit);

/// The elements that were reduced to `y`, whose gradient is `g`.
struct Reduced {
  /// Adds up a function of the elements.
  Expr sum(c10::function_ref<Expr(Expr)> term) const;

  Call& call;
  View line;
  Expr y;
  Expr g;
};

/// An element's gradient, from its value.
using ElementGradient = std::function<Expr(Expr)>;
Derivative ofReduction(std::function<ElementGradient(const Reduced&)> formula, int64_t weight = kPlain);

}  // namespace cfopt::forms

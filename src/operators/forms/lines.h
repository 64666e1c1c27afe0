// Operators that work along some dimensions, for each place in the others.
#pragma once

#include "operators/forms/pullback.h"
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

/// Combines the terms for the places of `sizes` in order, from `initial` on.
Expr reduce(Code& code, at::IntArrayRef sizes, int64_t weight, Op op, Expr initial,
            c10::function_ref<Expr(const Index&)> term);

/// The greatest (Max) or least (Min) element of a line that is not empty.
Expr extremeOf(Code& code, const View& line, Op op);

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

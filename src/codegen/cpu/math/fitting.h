// What the math functions are built from: rare paths and polynomial fits.
#pragma once

#include <functional>

#include "kernel/expr.h"

namespace cfopt::codegen::math {

using kernel::Expr;
using kernel::Op;
using kernel::Type;

/// A NaN stays.
Expr clamp(Expr x, long double low, long double high);

/// Adding this rounds a small number to an integer, and leaves that integer in the lowest bits of the sum.
long double roundingShift(Expr like);

/// `usual`, but for the samples where `rare` holds: those run what `exact` builds, on a path that is mostly skipped.
Expr unless(Expr rare, const std::function<Expr()>& exact, Expr usual);

using Function = std::function<long double(long double)>;

/// The power series with these coefficients, summed far enough for arguments up to one half.
Function series(const std::function<long double(int)>& coefficient);
long double factorial(int n);

/// The polynomial with `terms` coefficients that meets `function` at the Chebyshev nodes of [low, high], at `x`.
Expr polynomial(Expr x, const Function& function, long double low, long double high, int terms);

}  // namespace cfopt::codegen::math

// The math functions, for F32 and F64, in terms of exactly rounded operations. Each leaves its own operation in the
// kernel only for rare arguments, which then go to the C library.
#pragma once

#include "codegen/cpu/math/fitting.h"

namespace cfopt::codegen::math {

Expr exp(Expr x);
Expr exp2(Expr x);
Expr expm1(Expr x);
Expr log(Expr x);
Expr log2(Expr x);
Expr log10(Expr x);
Expr log1p(Expr x);
Expr pow(Expr x, Expr y);

Expr sinh(Expr x);
Expr cosh(Expr x);
Expr tanh(Expr x);
Expr asinh(Expr x);
Expr acosh(Expr x);
Expr atanh(Expr x);
Expr erf(Expr x);

std::pair<Expr, Expr> sinAndCos(Expr x);
Expr tan(Expr x);
Expr asin(Expr x);
Expr acos(Expr x);
Expr atan(Expr x);
Expr atan2(Expr y, Expr x);
Expr hypot(Expr x, Expr y);

}  // namespace cfopt::codegen::math

// The math functions, for F32 and F64, in terms of exactly rounded operations. Each leaves its own operation in the
// kernel only for rare arguments, which then go to the C library.
#pragma once

#include "codegen/cpu/math/term.h"

namespace cfopt::codegen::math {

Term exp(Term x);
Term exp2(Term x);
Term expm1(Term x);
Term log(Term x);
Term log2(Term x);
Term log10(Term x);
Term log1p(Term x);
Term pow(Term x, Term y);

Term sinh(Term x);
Term cosh(Term x);
Term tanh(Term x);
Term asinh(Term x);
Term acosh(Term x);
Term atanh(Term x);
Term erf(Term x);

Term sin(Term x);
Term cos(Term x);
Term tan(Term x);
Term asin(Term x);
Term acos(Term x);
Term atan(Term x);
Term atan2(Term y, Term x);
Term hypot(Term x, Term y);

}  // namespace cfopt::codegen::math

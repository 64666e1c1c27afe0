// What the formulas of operators need beyond kernel/expr.h: dtypes, and PyTorch's arithmetic.
#pragma once

#include <c10/core/ScalarType.h>

#include "kernel/expr.h"

/// As Tensor.to: the nearest value of `dtype`, held in the type that arithmetic on `dtype` uses.
template <>
cfopt::kernel::Expr cfopt::kernel::Expr::to(at::ScalarType dtype) const;

namespace cfopt::forms {

using kernel::Expr;
using kernel::Op;
using kernel::Term;
using kernel::Type;

/// Whether kernels can hold tensors of this dtype.
bool isKernelDtype(at::ScalarType dtype);
/// These throw Refusal for any other dtype.
kernel::Storage storageOf(at::ScalarType dtype);
Type arithmeticTypeOf(at::ScalarType dtype);

inline Expr exp(Expr x) {
  return apply(Op::Exp, x);
}
inline Expr log(Expr x) {
  return apply(Op::Log, x);
}
inline Expr log1p(Expr x) {
  return apply(Op::Log1p, x);
}
inline Expr tanh(Expr x) {
  return apply(Op::Tanh, x);
}

/// As torch.sign: 0 for NaN.
Expr sign(Expr x);
Expr isNan(Expr x);
Expr isInfinite(Expr x);
Expr isFinite(Expr x);

/// Python's `//` and `%` on integers. The divisor is not 0.
Expr floorQuotient(Expr a, Expr b);
Expr floorRemainder(Expr a, Expr b);

/// False wherever a checked conversion of the Python number `x` to `dtype` could raise.
Expr fitsIn(Expr x, at::ScalarType dtype);

}  // namespace cfopt::forms

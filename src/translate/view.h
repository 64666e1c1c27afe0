// A tensor inside a kernel: a strided window on one of its buffers.
#pragma once

#include <ATen/core/DimVector.h>

#include "translate/expr.h"

namespace cfopt::translate {

/// One I32 for each dimension. As in broadcasting, it is matched from the right and ignored where a size is 1.
using Index = std::vector<Expr>;

struct View {
  int buffer = -1;
  at::ScalarType dtype = at::ScalarType::Undefined;
  at::DimVector sizes;
  at::DimVector strides;
  Expr offset;
  /// If there are any, `load` and `store` use these instead of `strides`.
  std::vector<Expr> variableStrides;

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  int64_t numel() const;

  Expr offsetOf(const Index& index) const;
  Expr load(const Index& index = {}) const;
  /// Converts `value` to the dtype.
  void store(const Index& index, Expr value) const;

  View select(int64_t dim, Term index) const;
  View narrow(int64_t dim, Term start, int64_t length) const;
  View unsqueeze(int64_t dim) const;
  View transpose(int64_t first, int64_t second) const;
  /// Itself, with a 0-d tensor made 1-d, as operators that take a dimension see it.
  View atLeast1d() const { return sizes.empty() ? unsqueeze(0) : *this; }
  /// The element at a position in row-major order.
  Index unravel(Expr position) const;
};

/// True if no element is in both; may be false when that cannot be told.
Expr areDisjoint(const View& a, const View& b);

}  // namespace cfopt::translate

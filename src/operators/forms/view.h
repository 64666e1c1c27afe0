// A tensor inside a kernel: a strided window on one of its buffers.
#pragma once

#include <ATen/core/DimVector.h>

#include "operators/forms/expr.h"

namespace cfopt::forms {

/// One I32 for each dimension. As in broadcasting, it is matched from the right and ignored where a size is 1.
using Index = std::vector<Expr>;

struct View {
  // Tensors that need no buffer, and cannot be stored to.
  static constexpr int kOneValue = -1;   // Each element is `value`.
  static constexpr int kPositions = -2;  // Each element is its own offset.

  int buffer = kOneValue;
  at::ScalarType dtype = at::ScalarType::Undefined;
  at::DimVector sizes;
  at::DimVector strides;
  Expr offset;
  std::optional<Expr> value;
  /// If there are any, `load` and `store` use these instead of `strides`.
  std::vector<Expr> variableStrides;

  static View of(Expr value);

  int64_t rank() const { return static_cast<int64_t>(sizes.size()); }
  int64_t numel() const;

  Expr offsetOf(const Index& index) const;
  Expr load(const Index& index = {}) const;
  Expr load(const Index& index, at::ScalarType wanted) const {
    return dtype == wanted ? load(index) : load(index).to(wanted);
  }
  /// Converts `element` to the dtype.
  void store(const Index& index, Expr element) const;
  void add(const Index& index, Expr term) const;
  /// Whether its buffer is a Sum, which can only be added to.
  bool isSum() const;

  View select(int64_t dim, Term index) const;
  View narrow(int64_t dim, Term start, int64_t length) const;
  View unsqueeze(int64_t dim) const;
  /// Its dimensions from the largest stride to the smallest, if it is large enough for that to matter; else in order.
  at::DimVector memoryOrder() const;
  View permute(at::IntArrayRef order) const;
  View transpose(int64_t first, int64_t second) const;
  /// Itself, with a 0-d tensor made 1-d, as operators that take a dimension see it.
  View atLeast1d() const { return sizes.empty() ? unsqueeze(0) : *this; }
  /// The element at a position in row-major order.
  Index unravel(Expr position) const;
};

}  // namespace cfopt::forms

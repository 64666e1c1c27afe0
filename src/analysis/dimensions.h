// What decides one size of a tensor. A mask chooses the number of rows, and leaves the number of columns as it was.
#pragma once

#include <optional>

#include "analysis/aliases.h"

namespace cfopt {

struct Dimension {
  Value* tensor;
  int64_t dim;                  // From the end if it is negative.
  std::optional<int64_t> rank;  // Known where the shape is unpacked.
};

/// The size that a number is: `x.size(1)`, `x.shape[1]`, or a name in `n, d = x.shape`.
std::optional<Dimension> dimensionReadBy(const Value* number);

/// The tensors whose shapes alone decide that size: its own tensor, unless it is handed on from earlier ones.
std::vector<Value*> decidersOf(Dimension dimension, const Aliases& aliases);

/// Whether the list may be changed in place, here or under another name.
bool isListWritten(const Value* list);

}  // namespace cfopt

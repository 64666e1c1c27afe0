// The tensor that stands for prim::Uninitialized where code must test for it at run time, or pass it to an operator.
#pragma once

#include <ATen/ops/zeros.h>

#include <algorithm>

namespace cfopt {

/// It is empty in each of this many dimensions, which no real tensor is.
inline constexpr int64_t kAbsentRank = 9;

inline at::Tensor absentTensor() {
  return at::zeros(std::vector<int64_t>(kAbsentRank, 0));
}

inline bool isAbsent(const at::Tensor& tensor) {
  return tensor.dim() == kAbsentRank && std::ranges::count(tensor.sizes(), 0) == kAbsentRank;
}

}  // namespace cfopt

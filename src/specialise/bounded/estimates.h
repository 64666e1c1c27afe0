// What is known about the values of numbers and tensors, for finding the bound of a size.
#pragma once

#include <map>

#include "support/tree.h"

namespace cfopt {

/// Where a number, or each element of a tensor, is expected to lie. NaN or an overflow may break that, so a bound that
/// comes from it is checked when the program runs.
struct Interval {
  double low = -HUGE_VAL, high = HUGE_VAL;

  Interval operator|(const Interval& other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
  Interval operator&(const Interval& other) const { return {std::max(low, other.low), std::min(high, other.high)}; }
};

/// An int as a sum of multiples of values in the typed graph. The null key has its constant.
using Linear = std::map<const Value*, int64_t>;

Interval intervalOf(const IValue& value);
/// Of the first result of the node.
Interval intervalAfter(const Node* node, const Stack& inputs);
/// Of the second result, if that has the positions of the first.
std::optional<Interval> positionsAfter(const Node* node, const Stack& inputs);

Linear linearFormOf(const IValue& integer);
/// Of the result, if the node is such arithmetic on ints.
std::optional<Linear> linearFormAfter(const Node* node, const Stack& inputs);

}  // namespace cfopt

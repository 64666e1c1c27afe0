// Running an operator while a graph is compiled.
#pragma once

#include "support/tree.h"

namespace cfopt {

/// TorchScript's `%` and `//` on ints end the process for some operands, as `1 % 0` does.
bool isIntegerDivision(const Node* node);
/// Throws for those operands.
void requireSafeDivision(const IValue& dividend, const IValue& divisor, bool isRemainder);

/// The results of the node's own operator. Throws what that throws.
Stack runOperator(const Node* node, Stack arguments);

/// A *stand-in* for a value of a typed graph: a CPU tensor with its dtype, sizes and strides, whose elements mean
/// nothing.
at::Tensor standInFor(const Value* value);

}  // namespace cfopt

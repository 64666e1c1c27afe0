// TorchScript's `%` and `//` on ints end the process for some operands, as `1 % 0` does.
#pragma once

#include "support/jit.h"

namespace cfopt {

inline bool isIntegerDivision(const Node* node) {
  return (node->kind() == aten::remainder || node->kind() == aten::floordiv) &&
         std::ranges::all_of(node->inputs(), isPythonNumber);
}

inline bool divisionTraps(const IValue& dividend, const IValue& divisor, bool zeroTraps) {
  if (!dividend.isInt() || !divisor.isInt()) return false;
  return (zeroTraps && divisor.toInt() == 0) || (divisor.toInt() == -1 && dividend.toInt() == INT64_MIN);
}

inline bool trapsOn(const Node* node, c10::ArrayRef<IValue> arguments) {
  return isIntegerDivision(node) && divisionTraps(arguments[0], arguments[1], node->kind() == aten::remainder);
}

}  // namespace cfopt

#include "operators/run.h"

namespace cfopt {

bool isIntegerDivision(const Node* node) {
  return (node->kind() == aten::remainder || node->kind() == aten::floordiv) &&
         std::ranges::all_of(node->inputs(), isPythonNumber);
}

void requireSafeDivision(const IValue& dividend, const IValue& divisor, bool isRemainder) {
  if (!dividend.isInt() || !divisor.isInt()) return;
  if (isRemainder && divisor.toInt() == 0) throw std::runtime_error("ZeroDivisionError: integer modulo by zero");
  if (divisor.toInt() == -1 && dividend.toInt() == INT64_MIN) throw std::runtime_error("integer overflow");
}

Stack runOperator(const Node* node, Stack arguments) {
  if (isIntegerDivision(node)) requireSafeDivision(arguments[0], arguments[1], node->kind() == aten::remainder);
  if (node->kind() == aten::format) arguments.emplace_back(static_cast<int64_t>(arguments.size()));
  node->getOperation()(arguments);
  const bool givesBool = node->outputs().size() == 1 && node->output()->type()->cast<c10::BoolType>();
  if (givesBool && arguments.back().isInt()) arguments.back() = arguments.back().toInt() != 0;  // As isnan may.
  return arguments;
}

at::Tensor standInFor(const Value* value) {
  const auto& type = value->type()->expectRef<c10::TensorType>();
  return at::empty_strided(*type.sizes().concrete_sizes(), *type.strides().concrete_sizes(), *type.scalarType());
}

}  // namespace cfopt

#include "archive/exported/operators.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/runtime/operator.h>

#include "archive/exported/numbers.h"
#include "archive/load_errors.h"
#include "cfopt/error.h"

namespace cfopt::exported {
namespace {

/// Null if it is missing or None.
Value* givenOperand(const OperatorCall& call, const std::string& name) {
  const auto found = call.operands.find(name);
  if (found == call.operands.end() || found->second.values.at(0)->mustBeNone()) return nullptr;
  return found->second.values[0];
}

void requireMetadata(const Emitter& emit, const OperatorCall& call) {
  for (const auto& [name, read] : {std::pair("dtype", prim::dtype), {"size", aten::size}, {"stride", aten::stride}}) {
    const auto wanted = call.operands.find(name);
    if (wanted == call.operands.end() || (!wanted->second.isList && givenOperand(call, name) == nullptr)) continue;
    const auto& [values, isList] = wanted->second;
    Value* found = emit.op(read, {call.operands.at("a").values.at(0)});
    require(emit, emit.op(aten::eq, {found, isList ? emit.list(c10::IntType::get(), values) : values[0]}),
            c10::str("a tensor's ", name, " is not the one that the program was exported for"));
  }
}

/// False if the call is no assertion.
bool emitAssertion(const Emitter& emit, const OperatorCall& call) {
  const std::string& name = call.name.name;
  const auto operand = [&](const char* key) { return call.operands.at(key).values.at(0); };
  const auto text = [&](const char* key) { return torch::jit::constant_as<std::string>(operand(key)).value(); };
  if (name == "aten::_assert_async" || name == "aten::_assert_scalar") {
    Value* self = operand("self");
    require(emit, isTensor(self) ? emit.op(aten::Bool, {self}) : asNumberType(emit, self, c10::BoolType::get()),
            call.operands.contains("assert_msg") ? text("assert_msg") : "Expected Tensor with single nonzero value");
  } else if (name == "aten::sym_constrain_range" || name == "aten::sym_constrain_range_for_size") {
    Value* least = givenOperand(call, "min");
    if (least == nullptr && name.ends_with("size")) least = emit.constant(0);
    for (const auto& [comparison, bound] : {std::pair("ge", least), {"le", givenOperand(call, "max")}}) {
      if (bound == nullptr) continue;
      require(emit, compute(emit, comparison, {operand("size"), bound}),
              "a number is outside the range that the program was exported for");
    }
  } else if (name == "aten::_linalg_check_errors") {
    require(emit, emit.op(aten::Bool, {emit.op(aten::all, {emit.op(aten::eq, {operand("info"), 0})})}),
            text("api_name") + ": the algorithm failed for this matrix");
  } else if (name == "aten::_assert_tensor_metadata") {
    requireMetadata(emit, call);
  } else {
    return false;
  }
  return true;
}

/// Gives the operators that only tracing makes the names by which the rest of cf-opt knows them.
void renameTracingOperator(OperatorCall& call) {
  static const std::map<std::string, std::string> kPlainNames = {{"aten::sym_size", "aten::size"},
                                                                 {"aten::sym_numel", "aten::numel"},
                                                                 {"aten::sym_stride", "aten::stride"},
                                                                 {"aten::sym_storage_offset", "aten::storage_offset"},
                                                                 {"aten::lift_fresh_copy", "aten::clone"}};
  std::string& name = call.name.name;
  if (kPlainNames.contains(name)) name = kPlainNames.at(name);
  // torch.tensor(...) is recorded as a copy of a constant, which is then detached in place.
  if (name == "aten::detach_" && call.operands.at("self").values.at(0)->node()->kind() == aten::clone) name.pop_back();
}

/// Export records `x + 1` as the overload for two tensors. In TorchScript it is a bool that needs that one.
void chooseOverloadForNumber(OperatorCall& call) {
  const auto other = call.operands.find("other");
  if (other == call.operands.end() || other->second.isList || !isPythonNumber(other->second.values.at(0))) return;
  const std::string& overload = call.name.overload_name;
  const std::string kind = overload.substr(0, overload.find('_'));
  if (!kind.empty() && kind != "Tensor" && kind != "Scalar") return;
  const bool isBool = other->second.values[0]->type()->kind() == c10::TypeKind::BoolType;
  c10::OperatorName fitting(call.name.name, (isBool ? "Tensor" : "Scalar") + overload.substr(kind.size()));
  if (torch::jit::findOperatorFor(fitting)) call.name = std::move(fitting);
}

class OperandFitter {
 public:
  OperandFitter(const Emitter& emit, const OperatorCall& call) : emit_(emit), call_(call) {}

  Value* valueFor(const c10::Argument& formal) {
    const auto given = call_.operands.find(formal.name());
    if (given == call_.operands.end()) return literal(emit_, formal.default_value().value());
    auto [values, isList] = given->second;
    const auto list = withoutOptional(formal.type())->cast<c10::ListType>();
    if (!list || (!isList && values.at(0)->mustBeNone())) return fit(values.at(0), formal.type());
    if (!isList) values.assign(formal.N().value_or(1), given->second.values[0]);
    for (Value*& element : values) element = fit(element, list->getElementType());
    return emit_.list(list->getElementType(), values);
  }

  /// A Scalar of TorchScript cannot be a bool.
  bool madeIntOfBool() const { return madeIntOfBool_; }

 private:
  static TypePtr withoutOptional(const TypePtr& type) {
    return type->kind() == c10::TypeKind::OptionalType ? type->containedType(0) : type;
  }

  Value* fit(Value* value, const TypePtr& formalType) {
    const TypePtr type = withoutOptional(formalType);
    if (type->cast<c10::DeviceObjType>() && value->type()->cast<c10::StringType>()) {
      return emit_.op(aten::device, {value});
    }
    if (type->cast<c10::TensorType>() && isPythonNumber(value)) return tensorOf(value);
    if (type->kind() != c10::TypeKind::NumberType || !value->type()->cast<c10::BoolType>()) {
      return asNumberType(emit_, value, type);
    }
    madeIntOfBool_ = true;
    return asNumberType(emit_, value, c10::IntType::get());
  }

  /// A number in a tensor's place yields to the dtype of the tensor beside it.
  Value* tensorOf(Value* number) const {
    if (number->type()->cast<c10::BoolType>()) {
      return emit_.op(aten::scalar_tensor, {emit_.op(aten::Int, {number})}, {{"dtype", IValue(at::kBool)}});
    }
    for (const auto& [name, operand] : call_.operands) {
      if (operand.isList || !isTensor(operand.values[0])) continue;
      Value* dtype = emit_.op(aten::result_type, {operand.values[0], number});
      return emit_.op(aten::scalar_tensor, {number}, {{"dtype", dtype}});
    }
    return emit_.op(prim::NumToTensor, {number});
  }

  const Emitter& emit_;
  const OperatorCall& call_;
  bool madeIntOfBool_ = false;
};

Value* emitItem(const Emitter& emit, const OperatorCall& call) {
  const c10::TypeKind kind = call.results.at(0).type()->kind();
  const bool isFloat = kind == c10::TypeKind::FloatType;
  const Symbol read = isFloat ? aten::Float : kind == c10::TypeKind::BoolType ? aten::Bool : aten::Int;
  return emit.op(read, {call.operands.at("self").values.at(0)});
}

}  // namespace

const c10::FunctionSchema& schemaOf(const c10::OperatorName& name) {
  const auto found = torch::jit::findOperatorFor(name);
  if (!found) throw Error("it " + usesMissingOperator(c10::toString(name)));
  return found->schema();
}

std::vector<Value*> emitOperator(const Emitter& emit, OperatorCall call) {
  if (emitAssertion(emit, call)) return {};
  if (call.name.name == "aten::item" || call.name.name == "aten::_local_scalar_dense") return {emitItem(emit, call)};
  renameTracingOperator(call);
  chooseOverloadForNumber(call);
  const std::string name = c10::toString(call.name);
  const c10::FunctionSchema& schema = schemaOf(call.name);
  for (const std::string& operand : call.operands | std::views::keys) {
    if (!schema.argumentIndexWithName(operand))
      throw Error("it " + usesMissingOperator(c10::str(name, " with ", operand)));
  }

  OperandFitter fitter(emit, call);
  const auto inputs = c10::fmap(schema.arguments(), [&](const c10::Argument& each) { return fitter.valueFor(each); });
  Node* node = emit.insert(emit.graph().create(Symbol::fromQualString(call.name.name), inputs, 0));
  for (const c10::Argument& result : schema.returns()) node->addOutput()->setType(result.type());
  // The first would be saved as a view to a size, and the second deleted.
  const bool isLost = name == "aten::view.dtype" || (schema.returns().empty() && !schema.is_mutable());
  if (isLost || node->maybeSchema() == nullptr) {
    throw Error("TorchScript cannot hold this call of " + name + "; write that step with other operators");
  }

  std::vector<Value*> results;
  for (Value* output : node->outputs()) {
    const Argument& result = call.results.at(output->offset());
    const auto parts = result.isList() ? emit.unpack(output, result.elements().size()) : std::vector{output};
    results.insert(results.end(), parts.begin(), parts.end());
  }
  if (fitter.madeIntOfBool() && call.givesBools && !schema.is_mutable()) {
    results.at(0) = emit.op(aten::to, {results.at(0), IValue(at::kBool)});
  }
  return results;
}

}  // namespace cfopt::exported

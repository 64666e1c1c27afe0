#include "passes/support/operands.h"

#include "passes/support/region_format.h"
#include "support/symbols.h"

namespace cfopt {

using c10::TypeKind;

std::optional<Operands::Kind> Operands::kindOf(const TypePtr& type) {
  if (type->kind() == TypeKind::TensorType) return kTensors;
  if (type->kind() == TypeKind::IntType || type->kind() == TypeKind::SymIntType) return kInts;
  return type->kind() == TypeKind::FloatType ? std::optional(kFloats) : std::nullopt;
}

bool Operands::canPass(const TypePtr& type) {
  using enum TypeKind;
  const TypeKind kind = type->kind();
  if (kind == ListType) return kindOf(type->containedType(0)).has_value();
  if (kind == OptionalType || kind == TupleType)
    return isStorable(type) && std::ranges::all_of(type->containedTypes(), canPass);
  return kindOf(type) || kind == BoolType || kind == NumberType || kind == DeviceObjType || kind == NoneType;
}

Value* Operands::pass(Value* value) {
  const TypePtr& type = value->type();
  switch (type->kind()) {
    case TypeKind::NoneType:
      return inside_.constant({});
    case TypeKind::BoolType:
      return inside_.op(aten::Bool, {pass(outside_.op(aten::Int, {value}))});
    case TypeKind::NumberType:
      return inside_.op(aten::item, {pass(outside_.op(prim::NumToTensor, {value}))});
    case TypeKind::DeviceObjType:
      return inside_.op(prim::device, {pass(outside_.op(aten::zeros, {std::vector<int64_t>{0}}, {{"device", value}}))});
    case TypeKind::ListType:
      return passList(*kindOf(type->containedType(0)), value);
    case TypeKind::OptionalType:
      return passOptional(value);
    case TypeKind::TupleType: {
      std::vector<Value*> elements = outside_.unpack(value);
      for (Value*& element : elements) element = pass(element);
      return inside_.insert(inside_.graph().createTuple(elements))->output()->setType(type);
    }
    default:
      return passElement(*kindOf(type), value);
  }
}

Value* Operands::passElement(Kind kind, Value* value) {
  std::vector<Value*>& elements = lists_[kind].elements;
  elements.push_back(value);
  return inside_.op(aten::__getitem__, {inside_.graph().inputs()[1 + kind], static_cast<int64_t>(elements.size() - 1)});
}

// Each new list goes in front of the earlier ones, so its place is known counting from the end.
Value* Operands::passList(Kind kind, Value* list) {
  List& packed = lists_[kind];
  Value* after = packed.tailLength != nullptr ? packed.tailLength : outside_.constant(0);
  packed.tailLength = outside_.op(aten::add, {after, outside_.op(aten::len, {list})});
  packed.tails.insert(packed.tails.begin(), list);
  Value* whole = inside_.graph().inputs()[1 + kind];
  Value* length = inside_.op(aten::len, {whole});
  Value* start = inside_.op(aten::sub, {length, pass(packed.tailLength)});
  return inside_.op(aten::slice, {whole, start, inside_.op(aten::sub, {length, pass(after)}), 1});
}

Value* Operands::passOptional(Value* optional) {
  const auto [isNone, payload] = outside_.unwrap(optional, optional->type()->containedType(0), placeholderOf);
  Value* flag = pass(isNone);
  Value* value = pass(payload);
  return inside_.choose(flag, inside_.constant({}), value, optional->type());
}

std::array<Value*, 3> Operands::finish() {
  std::array<Value*, 3> arguments{};
  for (size_t kind = 0; kind < arguments.size(); ++kind) {
    arguments[kind] = outside_.list(regionInputTypes()[1 + kind]->containedType(0), lists_[kind].elements);
    for (Value* tail : lists_[kind].tails) arguments[kind] = outside_.op(aten::add, {arguments[kind], tail});
  }
  return arguments;
}

Value* placeholderOf(const Emitter& emit, const TypePtr& type) {
  using enum TypeKind;
  static const std::map<TypeKind, IValue> constants = {
      {IntType, 0}, {FloatType, 0.0}, {BoolType, false}, {NumberType, 0}, {DeviceObjType, c10::Device(at::kCPU)}};
  const TypeKind kind = type->kind();
  if (kind == TensorType) return emit.op(cf::absent, {});
  if (kind == ListType) return emit.list(type->containedType(0), {});
  if (kind != TupleType) return emit.constant(constants.contains(kind) ? constants.at(kind) : IValue())->setType(type);
  const auto elements =
      c10::fmap(type->containedTypes(), [&](const TypePtr& part) { return placeholderOf(emit, part); });
  return emit.insert(emit.graph().createTuple(elements))->output()->setType(type);
}

}  // namespace cfopt

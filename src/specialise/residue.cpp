#include "specialise/residue.h"

#include "specialise/bounded/values.h"
#include "support/absent.h"
#include "support/location.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

TypePtr typeOf(const Variable& variable) {
  if (!variable.model.isTensor()) return variable.model.type();
  return c10::TensorType::create(variable.model.toTensor())
      ->withDevice(variable.device)
      ->withRequiresGrad(std::nullopt);
}

}  // namespace

IValue modelOf(const IValue& leaf) {
  const Variable* variable = unbox<Variable>(leaf);
  return variable != nullptr ? variable->model : leaf;
}

const Variable* tensorIn(const IValue& leaf) {
  const Variable* variable = unbox<Variable>(leaf);
  return variable != nullptr && variable->model.isTensor() ? variable : nullptr;
}

const Variable* heldBy(const IValue& value) {
  return isBoundedTensor(value) ? heldBy(value.toTupleRef().elements()[0]) : tensorIn(value);
}

bool isUnknownNumber(const IValue& leaf) {
  return leaf.isCapsule() && isNumber(modelOf(leaf));
}

bool haveOneType(const IValue& a, const IValue& b) {
  const IValue first = modelOf(a);
  const IValue second = modelOf(b);
  if (!first.isTensor() || !second.isTensor()) return isNumber(first) && first.tagKind() == second.tagKind();
  return first.toTensor().sizes() == second.toTensor().sizes() &&
         first.toTensor().dtype() == second.toTensor().dtype() &&
         (!b.isCapsule() || tensorIn(a)->device == tensorIn(b)->device);
}

bool hasStridesOf(const Variable& tensor, const at::Tensor& standIn) {
  for (int64_t dim = 0; dim < standIn.dim(); ++dim) {
    if (standIn.size(dim) > 1 && standIn.stride(dim) != tensor.model.toTensor().stride(dim)) return false;
  }
  return standIn.numel() <= 1 || !tensor.hasUncertainStrides;
}

bool isAbsent(const IValue& value) {
  if (value.isList())
    return value.toListRef().size() == 1 && tensorIn(value.toListRef()[0]) != nullptr && isAbsent(value.toListRef()[0]);
  return isBoxed<Absent>(value) || (tensorIn(value) != nullptr && isAbsent(modelOf(value).toTensor()));
}

Residue::Residue(TypedGraph& typed) : block(typed.graph->block()), typed_(typed) {
  // Constants go before this node, so that rolling back spares them.
  graph().insertConstant(IValue());
}

Node* Residue::stamp(Node* node) {
  if (origin == nullptr) return node;
  if (typed_.origins.empty() || typed_.origins.back() != origin) {
    typed_.origins.push_back(origin);
    place_ = locatedNode(origin);
  }
  return node->copyMetadata(const_cast<Node*>(place_ != nullptr ? place_ : origin))
      ->i_(cf::origin, std::ssize(typed_.origins) - 1);
}

Node* Residue::append(Symbol kind, c10::ArrayRef<Value*> inputs, size_t outputs) {
  return stamp(block->appendNode(graph().create(kind, inputs, outputs)));
}

Node* Residue::match(Symbol kind, const Stack& arguments, const std::vector<Emitter::Argument>& keywords) {
  const auto values = c10::fmap(arguments, [&](const IValue& each) { return Emitter::Argument(valueOf(each)); });
  const WithInsertPoint place(block);
  return stamp(graph().insert(kind, values, keywords)->node());
}

void Residue::copyMarks(const Node* from, Node* to) {
  if (from == nullptr || from->kind() != to->kind() || !from->hasAttributes()) return;
  const int64_t origin = to->i(cf::origin);
  to->copyAttributes(*from);
  to->i_(cf::origin, origin);
}

IValue Residue::declare(Value* value, Variable variable) {
  variable.value = value->setType(typeOf(variable));
  return box(std::move(variable));
}

Value* Residue::valueOf(const IValue& value, TypePtr type) {
  if (const Refusal* refusal = unbox<Refusal>(value)) throw *refusal;
  if (isBoundedTensor(value) || Items::inList(value)) throw Refusal("it cannot take a size that follows the data");
  if (isBoxed<Absent>(value)) return append(prim::Uninitialized, {}, 1)->output()->setType(type);
  if (type && type->kind() == c10::TypeKind::OptionalType && !value.isNone()) type = type->containedType(0);
  if (type && type->kind() == c10::TypeKind::NumberType &&
      modelOf(value).isBool()) {  // A bool is no Scalar by its type.
    Value* tensor = append(prim::NumToTensor, {valueOf(value)}, 1)->output();
    declare(tensor, {.model = at::empty({}, at::kBool)});
    return append(aten::item, {tensor}, 1)->output()->setType(type);
  }
  if (const Variable* variable = unbox<Variable>(value)) return variable->value;
  if (isBranch(value) && (!value.isIntList() || anyLeaf(value, [](const IValue& leaf) { return leaf.isCapsule(); }))) {
    const Symbol kind = value.isTuple()  ? prim::TupleConstruct
                        : value.isList() ? prim::ListConstruct
                                         : prim::DictConstruct;
    if (!value.isTuple() || !type || !type->cast<c10::TupleType>()) type = mapLeaves(value, modelOf).type();
    std::vector<Value*> parts;
    if (value.isGenericDict()) {
      for (const auto& entry : value.toGenericDict())
        parts.insert(parts.end(), {valueOf(entry.key()), valueOf(entry.value(), type->containedType(1))});
    } else {
      for (const IValue& child : childrenOf(value))
        parts.push_back(valueOf(child, type->containedType(value.isTuple() ? parts.size() : 0)));
    }
    return append(kind, parts, 1)->output()->setType(c10::unshapedType(type));
  }
  Value* unshared = nullptr;
  const int64_t bits = value.isDouble()  ? std::bit_cast<int64_t>(value.toDouble())
                       : isNumber(value) ? value.toScalar().toLong()
                                         : 0;
  Value*& constant = isNumber(value) || value.isNone() ? constants_[{value.tagKind(), bits}] : unshared;
  if (constant != nullptr) return constant;
  // Each use of a list has its own, as the program might change it.
  const WithInsertPoint place(value.isList() ? block->return_node() : graph().param_node()->next());
  const std::optional<Value*> made = torch::jit::tryInsertConstant(graph(), value);
  if (!made) throw Refusal("a typed graph cannot hold " + describe(value));
  return constant = *made;
}

Value* Residue::absentLike(const IValue& model) {
  const Variable* tensor = tensorIn(model);
  if (tensor != nullptr) return valueOf(box(Absent()), typeOf(*tensor));
  return valueOf(modelOf(model).isBool() ? IValue(false) : modelOf(model).isInt() ? IValue(0) : IValue(0.0));
}

void Residue::rollBackTo(const Node* node) const {
  while (last() != node) last()->destroy();
}

}  // namespace cfopt

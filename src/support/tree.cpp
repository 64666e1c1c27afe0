#include "support/tree.h"

#include <algorithm>
#include <bit>

namespace cfopt {

Stack childrenOf(const IValue& branch) {
  if (branch.isTuple()) return branch.toTupleRef().elements().vec();
  if (branch.isList()) return branch.toListRef().vec();
  Stack values;
  for (const auto& entry : branch.toGenericDict()) values.push_back(entry.value());
  return values;
}

IValue withChildren(const IValue& branch, Stack children) {
  if (branch.isTuple()) {
    const auto type = branch.toTupleRef().type();
    if (type->schema()) return c10::ivalue::Tuple::createNamed(std::move(children), type);
    return c10::ivalue::Tuple::create(std::move(children));
  }
  // Batching turns numbers into tensors.
  const auto typeOfChildren = [&](const TypePtr& old) -> TypePtr {
    const bool heldNumbers = old->isSubtypeOf(*c10::NumberType::get()) || old->kind() == c10::TypeKind::BoolType;
    return heldNumbers && !children.empty() && children[0].isTensor() ? c10::TensorType::get() : old;
  };
  if (branch.isList()) {
    c10::impl::GenericList list(typeOfChildren(branch.toList().elementType()));
    for (IValue& child : children) list.push_back(std::move(child));
    return list;
  }
  const auto old = branch.toGenericDict();
  c10::impl::GenericDict dict(old.keyType(), typeOfChildren(old.valueType()));
  auto child = children.begin();
  for (const auto& entry : old) dict.insert(entry.key(), std::move(*child++));
  return dict;
}

bool haveSameForm(const IValue& a, const IValue& b) {
  if (a.isTuple() && b.isTuple()) return a.toTupleRef().size() == b.toTupleRef().size();
  if (a.isList() && b.isList()) return a.toListRef().size() == b.toListRef().size();
  if (!a.isGenericDict() || !b.isGenericDict()) return false;
  const auto first = a.toGenericDict();
  const auto second = b.toGenericDict();
  const auto haveSameKey = [](const auto& x, const auto& y) { return isSameLeaf(x.key(), y.key()); };
  return first.size() == second.size() && std::equal(first.begin(), first.end(), second.begin(), haveSameKey);
}

bool isSameLeaf(const IValue& a, const IValue& b) {
  if (a.isDouble()) {
    return b.isDouble() && std::bit_cast<int64_t>(a.toDouble()) == std::bit_cast<int64_t>(b.toDouble());
  }
  if (a.isInt()) return b.isInt() && a.toInt() == b.toInt();
  if (a.isString()) return b.isString() && a.toStringRef() == b.toStringRef();
  if (a.isDevice()) return b.isDevice() && a.toDevice() == b.toDevice();
  if (a.isEnum() || a.isComplexDouble()) return a.tagKind() == b.tagKind() && a == b;
  return a.isSameIdentity(b);
}

void forEachLeaf(const IValue& tree, c10::function_ref<void(const IValue&)> visit) {
  if (!isBranch(tree)) return visit(tree);
  for (const IValue& child : childrenOf(tree)) forEachLeaf(child, visit);
}

Stack leavesOf(c10::ArrayRef<IValue> trees) {
  Stack leaves;
  for (const IValue& tree : trees) forEachLeaf(tree, [&](const IValue& leaf) { leaves.push_back(leaf); });
  return leaves;
}

bool anyLeaf(const IValue& tree, c10::function_ref<bool(const IValue&)> test) {
  bool found = false;
  forEachLeaf(tree, [&](const IValue& leaf) { found = found || test(leaf); });
  return found;
}

IValue mapLeaves(const IValue& tree, c10::function_ref<IValue(const IValue&)> change) {
  if (!isBranch(tree)) return change(tree);
  Stack children = childrenOf(tree);
  for (IValue& child : children) child = mapLeaves(child, change);
  return withChildren(tree, std::move(children));
}

Stack mapLeavesOf(c10::ArrayRef<IValue> trees, bool (*test)(const IValue&),
                  c10::function_ref<IValue(const IValue&)> change) {
  const auto changeIf = [&](const IValue& leaf) { return test(leaf) ? change(leaf) : leaf; };
  return c10::fmap(trees, [&](const IValue& tree) { return anyLeaf(tree, test) ? mapLeaves(tree, changeIf) : tree; });
}

std::string describe(const IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) {
    return c10::str("a tensor of dtype ", value.toTensor().scalar_type(), " and shape ", value.toTensor().sizes());
  }
  if (isBranch(value)) {
    const char* kind = value.isTuple() ? "tuple" : value.isList() ? "list" : "dict";
    return c10::str("a ", kind, " of length ", childrenOf(value).size());
  }
  if (value.isNone()) return "None";
  if (isNumber(value)) return c10::str("a number of dtype ", value.toScalar().type());
  if (value.isString()) return "the string '" + value.toStringRef() + "'";
  return "a value of type " + value.type()->repr_str();
}

}  // namespace cfopt

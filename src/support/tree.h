// IValues as trees: tuples, lists and dicts are the branches, and anything else is a leaf.
#pragma once

#include <c10/util/FunctionRef.h>

#include "support/jit.h"

namespace cfopt {

using torch::jit::Stack;

template <typename T>
struct Box final : torch::CustomClassHolder {
  explicit Box(T value) : contents(std::move(value)) {}
  T contents;
};

/// A leaf that holds a value of our own. TorchScript's list, tuple and dict operators carry it like any other.
template <typename T>
IValue box(T value) {
  return IValue::make_capsule(c10::make_intrusive<Box<T>>(std::move(value)));
}

/// What `box` was given, or null for any other value.
template <typename T>
T* unbox(const IValue& value) {
  if (!value.isCapsule()) return nullptr;
  auto* found = dynamic_cast<Box<T>*>(value.toCapsule().get());
  return found != nullptr ? &found->contents : nullptr;
}

template <typename T>
bool isBoxed(const IValue& value) {
  return unbox<T>(value) != nullptr;
}

inline bool isBranch(const IValue& value) {
  return value.isTuple() || value.isList() || value.isGenericDict();
}

inline bool isNumber(const IValue& value) {
  return value.isInt() || value.isDouble() || value.isBool();
}

/// The elements of a tuple or list, or the values of a dict.
Stack childrenOf(const IValue& branch);
/// A new branch like `branch`, with the same keys or field names.
IValue withChildren(const IValue& branch, Stack children);
/// Whether both are branches of one kind, with the same length or keys.
bool haveSameForm(const IValue& a, const IValue& b);

/// Whether two leaves are interchangeable: equal bit for bit if they are values, else the same object.
bool isSameLeaf(const IValue& a, const IValue& b);

void forEachLeaf(const IValue& tree, c10::function_ref<void(const IValue&)> visit);
Stack leavesOf(c10::ArrayRef<IValue> trees);
bool anyLeaf(const IValue& tree, c10::function_ref<bool(const IValue&)> test);
IValue mapLeaves(const IValue& tree, c10::function_ref<IValue(const IValue&)> change);
/// Changes only the leaves that pass `test`. A tree with none keeps its identity.
Stack mapLeavesOf(c10::ArrayRef<IValue> trees, bool (*test)(const IValue&),
                  c10::function_ref<IValue(const IValue&)> change);

/// "a tensor of dtype Float and shape [3]", "a list of length 2" and the like.
std::string describe(const IValue& value);

}  // namespace cfopt

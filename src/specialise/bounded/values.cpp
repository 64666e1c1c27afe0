#include "specialise/bounded/values.h"

#include <algorithm>

namespace cfopt {
namespace {

c10::TupleTypePtr typeNamed(const char* name) {
  return c10::TupleType::createNamed(c10::str("cfopt.", name), std::vector<std::string>(), std::vector<TypePtr>());
}

const c10::TupleTypePtr kBounded = typeNamed("Bounded"), kWindow = typeNamed("Window"), kItems = typeNamed("Items");

bool isA(const c10::TupleTypePtr& type, const IValue& value) {
  return value.isTuple() && value.toTupleRef().type() == type;
}

}  // namespace

std::optional<Bounded> Bounded::in(const IValue& value) {
  if (!isA(kBounded, value)) return std::nullopt;
  const Stack parts = childrenOf(value);
  return Bounded{parts[0], {parts.begin() + 1, parts.end()}};
}

IValue Bounded::pack() const {
  Stack parts = lengths;
  parts.insert(parts.begin(), padded);
  return c10::ivalue::Tuple::createNamed(std::move(parts), kBounded);
}

std::optional<Window> Window::in(const IValue& value) {
  if (!isA(kWindow, value)) return std::nullopt;
  const Stack parts = childrenOf(value);
  return Window{parts[0], parts[1].toInt(), parts[2], parts[3], parts[4].toInt()};
}

IValue Window::pack() const {
  return c10::ivalue::Tuple::createNamed({base, dim, start, length, bound}, kWindow);
}

std::optional<Items> Items::inList(const IValue& list) {
  if (!list.isList() || list.toListRef().size() != 1 || !isA(kItems, list.toListRef()[0])) return std::nullopt;
  return Items{childrenOf(list.toListRef()[0])[0]};
}

IValue Items::pack() const {
  return c10::ivalue::Tuple::createNamed({stacked}, kItems);
}

bool isBoundedTensor(const IValue& value) {
  return isA(kBounded, value) || isA(kWindow, value);
}

bool holdsBounded(const IValue& tree) {
  return isBranch(tree) &&
         (isBoundedTensor(tree) || isA(kItems, tree) || std::ranges::any_of(childrenOf(tree), holdsBounded));
}

IValue mapBounded(const IValue& tree, c10::function_ref<IValue(const IValue&)> change) {
  if (isBoundedTensor(tree) || Items::inList(tree)) return change(tree);
  if (!holdsBounded(tree)) return tree;
  return withChildren(tree,
                      c10::fmap(childrenOf(tree), [&](const IValue& child) { return mapBounded(child, change); }));
}

}  // namespace cfopt

// A list whose length follows the data, as a bounded tensor with a row for each item.
#include "operators/operators.h"
#include "specialise/evaluator.h"

namespace cfopt {
namespace {

[[noreturn]] void refuseItems() {
  throw Refusal(
      "a list whose length follows the data needs numbers, or tensors of one shape and dtype; write into a tensor "
      "instead",
      nullptr, Refusal::Cure::Unrolling);
}

[[noreturn]] void refuseUse() {
  throw Refusal("it cannot take a list whose length follows the data; stack the list first");
}

}  // namespace

IValue Bounds::stackedItems(const IValue& list) {
  if (const auto rows = Items::inList(list)) return rows->stacked;
  Stack items = childrenOf(list);
  if (items.empty()) return {};
  for (const IValue& item : items) evaluator_.requireUsable(item);
  if (!extentOf(list)) refuseItems();
  for (IValue& item : items) {
    if (tensorIn(item) == nullptr) item = evaluator_.call(prim::NumToTensor, {item});
  }
  return standingFor(evaluator_.keepingHistory([&] { return run("stacked", {listOf(c10::TensorType::get(), items)}); }),
                     childrenOf(list));
}

IValue Bounds::asItems(const IValue& list) {
  return listOf(list.toList().elementType(), {Items{stackedItems(list)}.pack()});
}

IValue Bounds::joined(const IValue& first, const IValue& second) {
  const IValue head = stackedItems(first), tail = stackedItems(second);
  if (head.isNone() || tail.isNone()) return head.isNone() ? tail : head;
  const auto extent = unite(head, tail);
  if (!haveOneType(head, tail) && (!extent || std::ranges::count(extent->varies, true) > int{extent->varies[0]}))
    refuseItems();
  const auto join = [&] { return run("on_cat", {listOf(c10::TensorType::get(), {head, tail}), 0}); };
  return standingFor(evaluator_.keepingHistory(join), {head, tail});
}

Stack Bounds::evaluateOnRows(const Node* node, const Stack& inputs) {
  const std::string_view name = pureName(node);
  const IValue& list = inputs[0];
  if (!list.isList()) refuseUse();
  const TypePtr type = list.toList().elementType();
  const auto change = [&](const IValue& stacked) {
    evaluator_.lists_.prepareChange(list);
    Lists::assign(list, {Items{stacked}.pack()});
  };
  const auto newList = [&](const IValue& stacked) { return Stack{listOf(type, {Items{stacked}.pack()})}; };
  if (name == "append" || name == "extend" || node->kind() == aten::add_) {
    change(joined(list, name == "append" ? listOf(type, {fetched(inputs[1])}) : inputs[1]));
    return {list};
  }
  if (node->kind() == aten::add) return newList(joined(list, inputs[1]));

  const IValue rows = stackedItems(list);
  if (name == "list" || name == "copy") return newList(rows);
  if (name == "len") return {rows.isNone() ? 0 : sizesOf(rows)[0]};
  if (name == "clear") {
    change({});
    return {};
  }
  if (rows.isNone()) {
    Stack plain = inputs;
    plain[0] = listOf(type, {});
    return evaluator_.evaluateNode(node, plain);
  }
  const auto item = [&](const IValue& index) {
    IValue row = evaluator_.keepingHistory([&] { return run("item_of", {rows, index}); });
    if (type->kind() != c10::TypeKind::TensorType)
      return evaluator_.readAs(modelOf(row).toTensor().new_zeros({}).item(), row);
    return standingFor(row, {rows});  // The list may hold it twice.
  };
  const auto some = [&](const IValue& start, const IValue& end, const IValue& step) {
    return evaluator_.keepingHistory([&] { return fetched(run("on_slice", {rows, 0, start, end, step})); });
  };
  if (name == "__getitem__") return {item(inputs[1])};
  if (name == "slice") return newList(some(inputs[1], inputs[2], inputs[3]));
  if (name == "pop" && isSameLeaf(inputs[1], -1)) {
    const IValue last = item(-1);
    change(some({}, -1, 1));
    return {last};
  }
  if (name == "stack") return {run("stack_of_rows", {rows, inputs[1]})};
  if (name == "cat") return {run("cat_of_rows", {rows, inputs[1]})};
  if (name == "tensor" && !isSameLeaf(inputs[3], true)) return {run("tensor_of_rows", {rows, inputs[1], inputs[2]})};
  refuseUse();
}

}  // namespace cfopt

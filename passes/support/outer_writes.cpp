#include "passes/support/outer_writes.h"

#include "passes/support/views.h"

namespace cfopt {
namespace {

/// Two reads of one attribute are one tensor.
bool isSameRoot(Value* a, Value* b, const Aliases& aliases) {
  const auto isAttribute = [](const Value* value) { return value->node()->kind() == prim::GetAttr; };
  return a == b || (isAttribute(a) && isAttribute(b) && aliases.base(a) == aliases.base(b));
}

/// The values at which the routes back from the node's writes leave it, or reach its own variables.
ValueSet entriesOfWrites(Node* node, const Aliases& aliases) {
  ValueSet targets;
  for (Node* inner : innerNodes(node))
    std::ranges::copy_if(writtenBy(inner), std::inserter(targets, targets.end()), isTensor);
  const auto isMadeInside = [&](Value* name) {
    return isWithin(name->node(), node) && name->node() != node->blocks()[0]->param_node();
  };
  ValueSet entries = aliases.upstream(targets, nullptr, isMadeInside);
  std::erase_if(entries, isMadeInside);
  return entries;
}

}  // namespace

std::optional<OuterWrites> findOuterWrites(Node* node, const Aliases& aliases) {
  const ValueSet entries = entriesOfWrites(node, aliases);
  if (!std::ranges::all_of(entries, isTensor)) return std::nullopt;
  OuterWrites writes;
  if (entries.empty()) return writes;
  const auto isEntry = [&](Value* value) { return entries.contains(value); };
  std::ranges::copy_if(node->blocks()[0]->inputs(), std::back_inserter(writes.parameters), isEntry);

  std::vector<Value*> captured = capturedBy(node);
  std::erase_if(captured, [&](Value* value) {
    return std::ranges::none_of(value->uses(), [&](const torch::jit::Use& use) { return isWithin(use.user, node); });
  });
  for (Value* entry : captured | std::views::filter(isEntry)) {
    Value* root = rootOf(entry, aliases);
    if (std::ranges::any_of(writes.tensors,
                            [&](const OuterWrite& known) { return isSameRoot(known.root, root, aliases); }))
      continue;
    OuterWrite write{root, {}};
    const ValueSet family = aliases.downstream(aliases.upstream({root}));
    for (Value* name : captured) {
      if (!family.contains(name)) continue;
      if (!isSameRoot(rootOf(name, aliases), root, aliases)) return std::nullopt;
      write.names.push_back(name);
    }
    writes.tensors.push_back(std::move(write));
  }
  return writes;
}

}  // namespace cfopt

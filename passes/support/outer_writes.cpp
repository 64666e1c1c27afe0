#include "passes/support/outer_writes.h"

#include "passes/support/views.h"

namespace cfopt {
namespace {

Value* rootOf(Value* name, const Aliases& aliases) {
  while (isPlainView(name->node(), aliases)) name = name->node()->input(0);
  return name;
}

/// Two reads of one attribute are one tensor.
bool isSameRoot(Value* a, Value* b, const Aliases& aliases) {
  const auto isAttribute = [](const Value* value) { return value->node()->kind() == prim::GetAttr; };
  return a == b || (isAttribute(a) && isAttribute(b) && aliases.base(a) == aliases.base(b));
}

/// The values at which the routes back from the node's writes leave it, or reach its own variables.
ValueSet entriesOfWrites(Node* node, const Aliases& aliases) {
  std::vector<Value*> pending;
  for (Block* block : node->blocks()) {
    for (Node* inner : allNodes(block)) std::ranges::copy_if(writtenBy(inner), std::back_inserter(pending), isTensor);
  }
  ValueSet seen;
  ValueSet entries;
  while (!pending.empty()) {
    Value* name = pending.back();
    pending.pop_back();
    if (!seen.insert(name).second) continue;
    const auto defines = [&](Block* block) {
      return isInside(name->node(), block) && name->node() != block->param_node();
    };
    if (std::ranges::none_of(node->blocks(), defines)) {
      entries.insert(name);
      continue;
    }
    for (const auto& link : aliases.sources(name)) pending.push_back(link.value);
  }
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
    const auto isInBlocks = [&](const torch::jit::Use& use) {
      return std::ranges::any_of(node->blocks(), [&](Block* block) { return isInside(use.user, block); });
    };
    return std::ranges::none_of(value->uses(), isInBlocks);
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

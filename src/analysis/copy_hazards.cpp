#include "analysis/copy_hazards.h"

#include <algorithm>

#include "operators/operators.h"

namespace cfopt {
namespace {

/// Whether `name` may be the memory of `target` just after `write`, and be seen later.
bool seesWrite(const Aliases& aliases, Value* name, Value* target, const Node* write) {
  if (aliases.isExternal(name)) return true;
  // Memory that is made afresh on each trip of a loop cannot be what an older name holds.
  const bool isFresh = aliases.sources(target).empty() && !aliases.isExternal(target);
  if (isFresh && isTensor(name) && name->node()->isBefore(target->node())) return false;
  return isLiveAfter(name, write);
}

std::unordered_map<Value*, Node*> findVisibleCopies(const Aliases& aliases,
                                                    const std::function<bool(Value*)>& becomesCopy) {
  std::unordered_map<Value*, Node*> hazards;
  std::unordered_map<Value*, std::vector<Value*>> namesByTarget;
  for (const auto& [write, written] : aliases.tensorWrites()) {
    Value* target = aliases.base(written, becomesCopy);
    const auto [names, isNew] = namesByTarget.try_emplace(target);
    if (isNew) {
      const ValueSet family = aliases.downstream(aliases.upstream({target}));
      if (std::ranges::any_of(family, becomesCopy)) names->second.assign(family.begin(), family.end());
    }
    for (Value* name : names->second) {
      Value* other = aliases.base(name, becomesCopy);
      if (other == target || !seesWrite(aliases, name, target, write)) continue;
      // A copy matters if it lies on a route between the two: below one of them, or below a source of both.
      const ValueSet aboveTarget = aliases.upstream({target}, other);
      const ValueSet aboveOther = aliases.upstream({other}, target);
      ValueSet shared{target, other};
      for (Value* value : aboveTarget) {
        if (aboveOther.contains(value)) shared.insert(value);
      }
      ValueSet below;
      for (Value* value : shared) {
        for (const auto& link : aliases.derived(value)) below.insert(link.value);
      }
      for (Value* value : aliases.downstream(below)) {
        const bool isBetween = aboveTarget.contains(value) || aboveOther.contains(value);
        if (isBetween && becomesCopy(value)) hazards.try_emplace(value, write);
      }
    }
  }
  return hazards;
}

/// The hazards that may be an expanded tensor: in a copy, a write to one element no longer sets several.
std::unordered_map<Value*, Node*> findWrittenBroadcasts(const Aliases& aliases,
                                                        const std::function<bool(Value*)>& becomesCopy) {
  std::unordered_map<Value*, Node*> writeThrough;
  std::vector<Value*> pending;
  const auto reach = [&](Value* value, Node* write) {
    if (writeThrough.try_emplace(value, write).second) pending.push_back(value);
  };
  const auto keepsStrides = [](const Aliases::Link& link) {
    return link.route == Aliases::Route::View || link.route == Aliases::Route::Merge;
  };
  for (const auto& [write, target] : aliases.tensorWrites()) reach(target, write);
  ValueSet broadcasts;
  while (!pending.empty()) {
    Value* value = pending.back();
    pending.pop_back();
    if (has(value->node(), kOverlapsItself)) broadcasts.insert(value);
    for (const Aliases::Link& link : aliases.sources(value)) {
      if (keepsStrides(link)) reach(link.value, writeThrough.at(value));
    }
  }
  const ValueSet names = aliases.downstream(broadcasts);
  std::erase_if(writeThrough,
                [&](const auto& entry) { return !names.contains(entry.first) || !becomesCopy(entry.first); });
  return writeThrough;
}

}  // namespace

Node* firstWriteOf(const std::unordered_map<Value*, Node*>& hazards) {
  const auto first =
      std::ranges::min_element(hazards, [](const auto& a, const auto& b) { return a.second->isBefore(b.second); });
  return first != hazards.end() ? first->second : nullptr;
}

bool canFollow(const Node* later, const Node* earlier, const Value* value) {
  for (const Node* node = earlier; node->owningBlock() != value->node()->owningBlock();) {
    node = node->owningBlock()->owningNode();
    if (node->kind() == prim::Loop && isWithin(later, node)) return true;
  }
  return later->isAfter(earlier);
}

bool isLiveAfter(const Value* value, const Node* node) {
  return isInside(node, value->node()->owningBlock()) && value->node()->isBefore(node) &&
         std::ranges::any_of(value->uses(), [&](const auto& use) { return canFollow(use.user, node, value); });
}

Node* mergingNode(Value* value) {
  Node* node = value->node();
  if (node->kind() == prim::Param) node = node->owningBlock()->owningNode();
  return node != nullptr && isControlFlow(node) ? node : nullptr;
}

std::unordered_map<Value*, Node*> findCopyHazards(const Aliases& aliases,
                                                  const std::function<bool(Value*)>& becomesCopy) {
  auto hazards = findVisibleCopies(aliases, becomesCopy);
  hazards.merge(findWrittenBroadcasts(aliases, becomesCopy));
  // Whether reshape copies depends on its operand's strides, and a copy made earlier has its own.
  const auto followsStrides = [](Value* value) {
    return has(value->node(), kMaybeView) && has(value->node(), kKeepsDtype);
  };
  for (const auto& [reshaped, write] : findVisibleCopies(aliases, followsStrides)) {
    for (Value* source : aliases.upstream({reshaped})) {
      if (becomesCopy(source)) hazards.try_emplace(source, write);
    }
  }
  return hazards;
}

}  // namespace cfopt

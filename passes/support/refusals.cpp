#include "passes/support/refusals.h"

#include "analysis/copy_hazards.h"
#include "analysis/effects.h"
#include "passes/support/views.h"
#include "support/location.h"

namespace cfopt {

namespace {

struct RefusalFinder {
  Refusals run(Graph& graph) {
    const std::vector<Node*> nodes = allNodes(graph.block());
    for (Node* node : nodes) checkEffects(node);
    for (const auto& [node, target] : aliases.containerWrites()) {
      if (node->kind() == prim::SetAttr) {
        refuseOwners(node, "assigns the attribute `" + node->s(attr::name) + "`",
                     "keep the state in a buffer, and update it in place", target);
      } else if (isLeftToTracer(target)) {
        for (const Node* owner : ownersOf(node, target)) found.try_emplace(owner);
      } else {
        refuseOwners(node, "changes a list or dict from outside it",
                     "write into a tensor of the largest size instead, and keep a count", target);
      }
    }
    for (const auto& [node, target] : aliases.tensorWrites()) {
      if (has(node, kChangesLayout) || argumentNamed(node, "out") != nullptr || !isTensor(target)) {
        refuseOwners(node, std::string("applies `") + node->kind().toUnqualString() + "` to a tensor from outside it",
                     "use the form that returns a new tensor", target);
      }
    }
    for (Node* node : nodes) {
      if (dependence.controlFollows(node)) checkResults(node);
    }
    checkCopies();
    return std::move(found);
  }

  void refuse(const Node* node, const std::string& reason, const std::string& remedy) {
    if (!found[node]) found[node] = Remark{locate(node), reason, remedy};
  }

  /// An exported program does not change its caller's lists.
  bool isLeftToTracer(Value* value) const {
    const auto isArgument = [&](const Value* name) {
      return name->node()->kind() == prim::Param && aliases.isExternal(name) && !isTensor(name) &&
             !name->type()->is_module();
    };
    return forExport && value->type()->kind() == c10::TypeKind::ListType &&
           std::ranges::none_of(aliases.upstream({value}), isArgument);
  }

  /// The nodes around `cause` that follow the data, as far out as the target is known.
  std::vector<const Node*> ownersOf(const Node* cause, Value* target) const {
    std::vector<const Node*> owners;
    for (const Block* inside = cause->owningBlock(); inside->owningNode() != nullptr;) {
      if (target != nullptr && aliases.isLocalTo(target, inside)) break;
      const Node* owner = inside->owningNode();
      if (dependence.controlFollows(owner)) owners.push_back(owner);
      inside = owner->owningBlock();
    }
    return owners;
  }

  void refuseOwners(const Node* cause, const std::string& deed, const std::string& remedy,
                    Value* unlessLocal = nullptr) {
    for (const Node* owner : ownersOf(cause, unlessLocal))
      refuse(owner, "this " + nounOf(owner) + " " + deed + " (" + locate(cause).str() + ")", remedy);
  }

  void checkEffects(Node* node) {
    switch (effectOf(node)) {
      case Effect::Print:
        return refuseOwners(node, "prints", "remove the print, or return the value and print it outside");
      case Effect::Collective:
        return refuseOwners(node, "communicates with other processes, and must not do so for a side that is not taken",
                            "make the call on every path, outside the condition");
      case Effect::Unknown:
        return refuseOwners(node, std::string("calls ") + node->kind().toQualString() + ", whose effects are unknown",
                            "make the call on every path, outside the condition, or write it with torch operators");
      default:
        return;
    }
  }

  void checkResults(Node* node) {
    for (Value* result : node->outputs()) {
      if (!result->hasUses() || isTensor(result) || isPythonNumber(result)) continue;
      const auto isAbsentIn = [&](const Block* side) { return isAbsent(side->outputs()[result->offset()]); };
      if (node->kind() == prim::If && std::ranges::any_of(node->blocks(), isAbsentIn)) continue;
      if (isLeftToTracer(result)) {
        found.try_emplace(node);
        continue;
      }
      if (isTensorList(result)) {
        const ValueSet names = aliases.downstream(aliases.upstream({result}));
        const auto changesLater = [&](const Aliases::Write& write) {
          return names.contains(write.target) &&
                 std::ranges::none_of(node->blocks(),
                                      [&](const Block* inside) { return aliases.isLocalTo(write.target, inside); }) &&
                 (isLiveAfter(result, write.node) || aliases.downstream({result}).contains(write.target));
        };
        if (std::ranges::none_of(aliases.containerWrites(), changesLater)) continue;
      }
      const bool isOptional = result->type()->kind() == c10::TypeKind::OptionalType;
      refuse(node,
             "this " + nounOf(node) + " gives a value of type " + result->type()->repr_str() +
                 " that differs from sample to sample",
             isOptional ? "give a tensor on every path, with a flag for whether it is valid"
                        : "give only tensors, numbers, tuples and lists of fixed length");
    }
  }

  void checkCopies() {
    const auto becomesCopy = [&](Value* value) {
      const Node* node = value->node();
      if (node->kind() == aten::select) return dependence.follows(node->input(2)) && !isStoreTarget(node);
      const Node* merge = mergingNode(value);
      if (merge == nullptr || !dependence.controlFollows(merge)) return false;
      return merge->kind() == prim::Loop || aliases.sources(value).size() > 1;
    };
    for (const auto& [value, write] : findCopyHazards(aliases, becomesCopy)) {
      const Node* merge = mergingNode(value);
      const std::string subject =
          merge != nullptr ? "a tensor that this " + nounOf(merge) + " assigns" : "the row that this index picks";
      refuse(
          merge != nullptr ? merge : value->node(),
          subject + " may share memory with another, and one of them is written in place (" + locate(write).str() + ")",
          "clone() it, or compute a new tensor instead of writing in place");
    }
  }

  const Aliases& aliases;
  const Dependence& dependence;
  bool forExport;
  Refusals found = {};
};

}  // namespace

Refusals findRefusals(Graph& graph, const Aliases& aliases, const Dependence& dependence, bool forExport) {
  return RefusalFinder{aliases, dependence, forExport}.run(graph);
}

}  // namespace cfopt

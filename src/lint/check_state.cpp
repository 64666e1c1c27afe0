#include "lint/chain.h"
#include "lint/checks.h"
#include "lint/number_uses.h"

namespace cfopt::linter {
namespace {

/// Whether every run that reaches `later` has passed `earlier`.
bool alwaysPrecedes(const Node* earlier, const Node* later) {
  return isInside(later, earlier->owningBlock()) && earlier->isBefore(later);
}

class StateCheck {
 public:
  StateCheck(const Facts& facts, Hazards& hazards) : facts_(facts), hazards_(hazards) {}

  void run() {
    for (const Node* node : facts_.nodes) {
      if (node->kind() == prim::GetAttr) reads_[facts_.aliases.attribute(node)].push_back(node);
      if (node->kind() == prim::SetAttr) assignments_[facts_.aliases.attribute(node)].push_back(node);
    }
    for (const Node* node : facts_.nodes) checkUse(node);
    for (const Aliases::Write& write : facts_.aliases.containerWrites()) checkChange(write);
  }

 private:
  void checkUse(const Node* node) {
    const auto isState = [&](const Value* value) { return facts_.followsOnlyState(value); };
    const Value* value = Facts::conditionWhere(node, isState);
    std::string subject = node->kind() == prim::If ? "this branch" : "this loop";
    if (facts_.recorded.readsData(node) && isState(node->outputs()[0]) && outlivesConditions(node->outputs()[0])) {
      value = node->outputs()[0];
      subject = "this Python value";
    }
    if (value == nullptr || followsExitFlag(node) || facts_.brokenByControl(node) != 0) return;
    const Value* origin = facts_.recorded.chain(value, Source::State).back();
    // A check on the shape of a tensor that is only passed on from call to call decides no result.
    if (onlyGuardsRaise(node) && isTensor(origin) && !facts_.recorded.follows(value)) return;
    const Value* attribute = facts_.aliases.attribute(origin->node());
    if (assignments_.contains(attribute) && !carriesOver(attribute) && !facts_.recorded.follows(value)) return;
    reported_.insert(attribute);
    hazards_.push_back({RuleId::ModuleState, node, kRecorders,
                        subject + " follows " + describeOrigin(facts_, origin) + ", which the module changes", value,
                        Source::State});
  }

  /// Whether some read of the attribute may see what an earlier call assigned.
  bool carriesOver(const Value* attribute) {
    return std::ranges::any_of(reads_[attribute], [&](const Node* read) {
      return std::ranges::none_of(assignments_[attribute], [&](const Node* set) { return alwaysPrecedes(set, read); });
    });
  }

  void checkChange(const Aliases::Write& write) {
    if (write.node->kind() == prim::SetAttr) {
      const Value* attribute = facts_.aliases.attribute(write.node);
      if (attribute != nullptr && carriesOver(attribute)) reportChange(write.node, attribute);
      return;
    }
    const Value* container = facts_.aliases.base(write.target);
    if (container->node()->kind() != prim::GetAttr) return;
    const auto isRead = [](const Node* read) {
      return std::ranges::any_of(read->output()->uses(), [](const torch::jit::Use& use) {
        return use.user->kind() != aten::append && use.user->kind() != aten::_set_item;
      });
    };
    if (std::ranges::any_of(reads_[container], isRead)) reportChange(write.node, container);
  }

  void reportChange(const Node* node, const Value* attribute) {
    if (!facts_.aliases.isExternal(attribute) || !reported_.insert(attribute).second) return;
    hazards_.push_back({RuleId::ModuleState, node, kRecorders,
                        "this changes " + describeOrigin(facts_, attribute) + ", which the next call reads"});
  }

  const Facts& facts_;
  Hazards& hazards_;
  std::unordered_map<const Value*, std::vector<const Node*>> reads_, assignments_;  // By Aliases::attribute.
  std::unordered_set<const Value*> reported_;
};

}  // namespace

void checkState(const Facts& facts, Hazards& hazards) {
  StateCheck(facts, hazards).run();
}

}  // namespace cfopt::linter

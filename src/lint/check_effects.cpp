#include "analysis/effects.h"
#include "lint/callers.h"
#include "lint/chain.h"
#include "lint/checks.h"

namespace cfopt::linter {
namespace {

/// The nearest If or Loop on data around the node. There is none for a write to what was made inside that one.
const Node* controllingNode(const Facts& facts, const Node* node, Value* written) {
  for (const Block* block = node->owningBlock(); block->owningNode() != nullptr;) {
    const Node* owner = block->owningNode();
    if (written != nullptr && facts.aliases.isLocalTo(written, block)) break;
    if (facts.brokenByControl(owner) != 0) return owner;
    block = owner->owningBlock();
  }
  return nullptr;
}

void reportIfConditional(const Facts& facts, RuleId rule, const Node* node, const std::string& deed, Hazards& hazards,
                         Value* written = nullptr) {
  const Node* control = controllingNode(facts, node, written);
  if (control == nullptr) return;
  const Value* condition = Facts::conditionWhere(control, [&](const Value* v) { return facts.brokenBy(v) != 0; });
  const bool isCheck = rule == RuleId::ConditionalRaise && onlyGuardsRaise(control) && !followsExitFlag(control);
  hazards.push_back({rule, isCheck ? control : node, facts.brokenByControl(control),
                     isCheck ? "this check follows tensor data" : "tensor data decides whether " + deed, condition,
                     Source::Data, control});
}

bool onlyRaisesOrComputes(const Block* block) {
  return std::ranges::all_of(block->nodes(), [](const Node* node) {
    const Effect effect = effectOf(node);
    return (effect == Effect::None || effect == Effect::Raise) && writtenBy(node).empty() &&
           std::ranges::all_of(node->blocks(), onlyRaisesOrComputes);
  });
}

}  // namespace

bool onlyGuardsRaise(const Node* node) {
  if (node->kind() != prim::If || std::ranges::none_of(node->blocks(), alwaysRaises)) return false;
  return std::ranges::all_of(node->blocks(), [](const Block* side) {
    return alwaysRaises(side) || (side->outputs().empty() && onlyRaisesOrComputes(side));
  });
}

void checkEffects(const Facts& facts, Hazards& hazards) {
  for (const Node* node : facts.nodes) {
    const Effect effect = effectOf(node);
    if (effect == Effect::Raise) {
      // An operator's check of its arguments' shapes is no news in every branch that calls it.
      const Node* guard = node->owningBlock()->owningNode();
      if (guard == nullptr || facts.brokenByControl(guard) == 0) continue;
      reportIfConditional(facts, RuleId::ConditionalRaise, node, "this raises", hazards);
    } else if (effect == Effect::Random) {
      reportIfConditional(facts, RuleId::ConditionalRandom, node, quotedName(node) + " draws random numbers", hazards);
    } else if (effect == Effect::Collective) {
      reportIfConditional(facts, RuleId::ConditionalCollective, node, quotedName(node) + " is called", hazards);
    }
  }
  for (const auto* writes : {&facts.aliases.tensorWrites(), &facts.aliases.containerWrites()}) {
    for (const auto& [node, target] : *writes) {
      if (isInHelper(node)) continue;
      reportIfConditional(facts, RuleId::ConditionalWrite, node, "this write happens", hazards, target);
    }
  }
}

}  // namespace cfopt::linter

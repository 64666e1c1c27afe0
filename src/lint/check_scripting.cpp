#include <torch/csrc/jit/ir/constants.h>

#include "lint/callers.h"
#include "lint/checks.h"

namespace cfopt::linter {
namespace {

/// What the value is with the attributes that the module was saved with, where those alone decide it.
std::optional<IValue> savedValue(const Facts& facts, const Value* value) {
  const Node* node = value->node();
  if (node->kind() == prim::Constant) return torch::jit::toIValue(value);
  if (value == facts.graph->inputs()[0] && facts.entry.self.isObject()) return facts.entry.self;
  const bool isFollowed = node->kind() == prim::GetAttr || node->kind() == prim::If || node->kind() == aten::__not__ ||
                          node->kind() == aten::__is__ || node->kind() == aten::__isnot__;
  const auto first = isFollowed ? savedValue(facts, node->input(0)) : std::nullopt;
  if (node->kind() == prim::If) {
    const auto side = [&](size_t index) {
      return savedValue(facts, node->blocks()[index]->outputs()[value->offset()]);
    };
    if (first) return side(first->toBool() ? 0 : 1);
    const auto a = side(0);
    return a && a->isBool() && a == side(1) ? a : std::nullopt;
  }
  if (!first) return std::nullopt;
  if (node->kind() == aten::__not__) return !first->toBool();
  if (node->kind() != prim::GetAttr) {
    if (!node->input(1)->mustBeNone()) return std::nullopt;
    return first->isNone() == (node->kind() == aten::__is__);
  }
  const std::string& name = node->s(attr::name);
  if (name == "training" || facts.recorded.follows(value, Source::State) || !first->isObject()) return std::nullopt;
  if (first->toObjectRef().type()->hasMethod("__setstate__")) return std::nullopt;
  return first->toObjectRef().getAttr(name);
}

bool isRuledOut(const Facts& facts, const Node* node) {
  for (const Block* block = node->owningBlock(); block->owningNode() != nullptr;) {
    const Node* owner = block->owningNode();
    const auto taken = owner->kind() == prim::If ? savedValue(facts, owner->input()) : std::nullopt;
    if (taken && owner->blocks()[taken->toBool() ? 1 : 0] == block) return true;
    block = owner->owningBlock();
  }
  return false;
}

/// What a transform makes of the node, if that is wrong.
std::optional<Hazard> hiddenTensorAt(const Facts& facts, Node* node) {
  const auto hazard = [&](Targets targets, const char* message) {
    return Hazard{RuleId::HiddenTensor, node, targets, message};
  };
  if (node->kind() == kPrimData && facts.aliases.base(node->input())->node()->kind() != prim::GetAttr) {
    return hazard(kTrace | kExport | kVmap, "a trace takes this `.data` for a constant, and vmap does not allow it");
  }
  if ((node->kind() != aten::tensor && node->kind() != aten::as_tensor) || isTensor(node->input(0))) return {};
  if (node->input(0)->type()->cast<c10::ListType>()) {
    return hazard(kTrace, "a trace records this tensor without its elements");
  }
  if (!facts.aliases.mayChange(node->output())) return {};
  return hazard(kTrace, "a trace shares this tensor between calls, and it is written");
}

}  // namespace

void checkScripting(const Facts& facts, Hazards& hazards) {
  for (Node* node : facts.nodes) {
    if (standsForUnusedCall(node) && !isRuledOut(facts, node)) {
      hazards.push_back(
          {RuleId::UnusedCall, node, kAllTargets, "this calls a torch.jit.unused function, and so raises"});
    } else if (auto hazard = hiddenTensorAt(facts, node)) {
      hazards.push_back(std::move(*hazard));
    }
  }
}

}  // namespace cfopt::linter

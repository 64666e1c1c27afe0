#include "lint/chain.h"

#include <ranges>

#include "analysis/effects.h"
#include "lint/callers.h"
#include "lint/text.h"
#include "support/location.h"

namespace cfopt::linter {
namespace {

std::string kindOfAttribute(const Node* read) {
  const auto owner = read->input()->type()->cast<c10::ClassType>();
  const auto slot = owner && owner->is_module() ? owner->findAttributeSlot(read->s(attr::name)) : std::nullopt;
  if (slot && owner->is_parameter(*slot)) return "parameter";
  return slot && owner->is_buffer(*slot) ? "buffer" : "attribute";
}

/// A merge is a step only where its condition is the link.
bool onlyPassesOn(const Node* node, const Value* link) {
  if (isControlFlow(node)) return std::ranges::count(conditionsOf(node), link) == 0;
  const Symbol kind = node->kind();
  return kind == prim::Param || kind == prim::GetAttr || kind == prim::TupleConstruct || kind == prim::TupleUnpack;
}

}  // namespace

std::string quotedName(const Node* node) {
  const bool isBuiltIn = node->kind().is_aten() || node->kind().is_prim();
  return std::string("`") + (isBuiltIn ? node->kind().toUnqualString() : node->kind().toQualString()) + '`';
}

std::string describeOrigin(const Facts& facts, const Value* value) {
  const Node* node = value->node();
  if (node == facts.graph->param_node()) {
    return "the argument `" + facts.entry.function->getSchema().arguments().at(value->offset()).name() + '`';
  }
  if (effectOf(node) == Effect::Random) return "the random numbers of " + quotedName(node);
  if (node->kind() != prim::GetAttr) return "the result of " + quotedName(node);
  const std::string path = childPath(facts.entry.module, attributePath(value).value_or(node->s(attr::name)));
  return "the " + kindOfAttribute(node) + " `" + path + '`';
}

std::vector<ChainStep> explainChain(const Facts& facts, const Value* value, Source source) {
  const Dependence& dependence = facts.recorded;
  const bool fromInput = dependence.follows(value) ? dependence.follows(value, Source::Input)
                                                   : dependence.elementsFollow(value, Source::Input);
  std::vector<const Value*> values =
      dependence.chain(value, source == Source::Data && fromInput ? Source::Input : source);
  if (values.empty()) return {};
  // In a row of branches each chain holds all the earlier ones, so whole chains would grow with the square.
  constexpr size_t kLinksAtEachEnd = 40;
  if (values.size() > 2 * kLinksAtEachEnd)
    values.erase(values.begin() + kLinksAtEachEnd, values.end() - kLinksAtEachEnd);
  const Value* origin = values.back();
  std::vector<ChainStep> steps{{source == Source::Size ? "the size of a tensor that is shaped by the arguments"
                                                       : describeOrigin(facts, origin)}};
  const Value* previous = nullptr;
  for (const Value* link : values | std::views::reverse) {
    const Node* node = link->node();
    if (onlyPassesOn(node, std::exchange(previous, link)) || locateExactly(node).line == 0) continue;
    Location place = placeOf(node);
    if (place.line == steps.back().location.line && place.file == steps.back().location.file) continue;
    steps.push_back({std::string(codeOf(place.text)), std::move(place)});
  }
  return steps;
}

}  // namespace cfopt::linter

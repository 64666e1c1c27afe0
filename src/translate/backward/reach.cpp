#include "translate/backward/reach.h"

#include <torch/csrc/jit/ir/constants.h>

namespace cfopt::translate {
namespace {

Often onEitherPath(Often a, Often b) {
  return a == b ? a : Often::Sometimes;
}

}  // namespace

Reach::Reach(const Nodes& nodes, ActiveValues active, const std::vector<const Value*>& given)
    : active_(std::move(active)) {
  Reached reached;
  for (const Value* value : given) raise(reached, value, Often::Always);
  visit(nodes, reached);
  found_.merge(reached);
}

bool Reach::includes(const Node* node) const {
  return std::ranges::any_of(node->outputs(), [&](const Value* result) { return of(result) != Often::Never; });
}

Often Reach::lookUp(const Reached& reached, const Value* value) {
  const auto found = reached.find(value);
  return found != reached.end() ? found->second : Often::Never;
}

void Reach::raise(Reached& reached, const Value* value, Often often) const {
  if (isActive(value) && often > lookUp(reached, value)) reached[value] = often;
}

Reach::Reached Reach::visit(const Block* block, const std::vector<Often>& outputs) {
  Reached reached;
  for (size_t i = 0; i < outputs.size(); ++i) raise(reached, block->outputs()[i], outputs[i]);
  visit(nodesOf(block), reached);
  for (const Value* parameter : block->inputs()) found_[parameter] = lookUp(reached, parameter);
  return reached;
}

void Reach::visit(const Nodes& nodes, Reached& reached) {
  for (const Node* node : nodes | std::views::reverse) {
    for (const Value* result : node->outputs()) {
      found_[result] = lookUp(reached, result);
      reached.erase(result);
      if (isControlFlow(node) || of(result) == Often::Never) continue;
      for (const Value* source : gradientSources(result)) raise(reached, source, of(result));
    }
    if (node->kind() == prim::If && includes(node)) visitIf(node, reached);
    if (node->kind() == prim::Loop && includes(node)) visitLoop(node, reached);
  }
}

void Reach::visitIf(const Node* node, Reached& reached) {
  const std::vector<Often> results = c10::fmap(node->outputs(), [&](const Value* result) { return of(result); });
  std::vector<Reached> sides;
  for (const Block* side : node->blocks()) {
    if (raiseIn(side) == nullptr) sides.push_back(visit(side, results));
  }
  for (const Reached& side : sides) {
    for (const Value* value : side | std::views::keys)
      raise(reached, value, onEitherPath(lookUp(sides.front(), value), lookUp(sides.back(), value)));
  }
}

// What a trip gives goes to the next trip or to the results.
void Reach::visitLoop(const Node* node, Reached& reached) {
  const Block* body = node->blocks()[0];
  std::vector<Often> given{Often::Never};
  for (const Value* result : node->outputs()) given.push_back(of(result));
  Reached inside;
  for (std::vector<Often> assumed; std::exchange(assumed, given) != given;) {
    inside = visit(body, assumed);
    for (size_t i = 1; i < given.size(); ++i) given[i] = onEitherPath(given[i], of(body->inputs()[i]));
  }
  const bool isEntered =
      torch::jit::constant_as<int64_t>(node->input(0)) > 0 && torch::jit::constant_as<bool>(node->input(1)) == true;
  for (size_t i = 1; i < given.size(); ++i) {
    raise(reached, node->input(i + 1), isEntered ? of(body->inputs()[i]) : given[i]);
    inside.erase(body->inputs()[i]);
  }
  for (const auto& [value, often] : inside) raise(reached, value, isEntered ? often : Often::Sometimes);
}

}  // namespace cfopt::translate

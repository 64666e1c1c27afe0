#include "analysis/gradient_flow.h"

#include "operators/operators.h"
#include "support/refusal.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

bool holdsReals(const Value* value) {
  const auto type = value->type()->cast<c10::TensorType>();
  return type && (at::isFloatingType(*type->scalarType()) || at::isComplexType(*type->scalarType()));
}

void spreadActivity(const Nodes& nodes, ActiveValues& active) {
  const auto isActive = [&](const Value* value) { return active.contains(value); };
  for (const Node* node : nodes) {
    for (const Block* inner : node->blocks()) spreadActivity(nodesOf(inner), active);
    for (const Value* result : node->outputs()) {
      if (isControlFlow(node) ? std::ranges::none_of(choicesOf(result), isActive)
                              : std::ranges::none_of(gradientSources(result), isActive))
        continue;
      active.insert(result);
      if (const auto carry = carryAt(result)) active.insert(carry->parameter);
    }
  }
}

/// The values that `value` may be another name for.
std::vector<const Value*> namesBehind(const Value* value) {
  if (const auto choices = choicesOf(value); !choices.empty()) return {choices.begin(), choices.end()};
  const Node* node = makerOf(value);
  if (node->kind() == prim::ListConstruct) return {node->inputs().begin(), node->inputs().end()};
  if (has(node, kViews) || node->kind() == aten::detach) return {node->input(0)};
  return {};
}

std::unordered_set<const Value*> closureOf(std::vector<const Value*> pending,
                                           const std::function<std::vector<const Value*>(const Value*)>& next) {
  std::unordered_set<const Value*> found;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!isPythonNumber(value) && found.insert(value).second)
      std::ranges::copy(next(value), std::back_inserter(pending));
  }
  return found;
}

std::vector<const Value*> operandsSavedBy(const Node* node, const ActiveValues& active) {
  if (node->kind() == cf::custom_backward) return {node->input(2)};
  if (has(node, kLinear | kViews | kSavesResult)) return {};
  if (!has(node, kMultiplies)) return {node->inputs().begin(), node->inputs().end()};
  std::vector<const Value*> saved;
  if (active.contains(node->input(1))) saved.push_back(node->input(0));
  if (active.contains(node->input(0)) || has(node, kSingular)) saved.push_back(node->input(1));
  return saved;
}

}  // namespace

const Node* makerOf(const Value* value) {
  return value->node()->kind() == prim::ListUnpack ? value->node()->input()->node() : value->node();
}

std::vector<const Value*> gradientSources(const Value* result) {
  const Node* node = makerOf(result);
  if (!holdsReals(result) || has(node, kNoGradient)) return {};
  const bool followsFirst = has(node, kViews) || node->hasAttribute(cf::unrecorded);
  std::vector<const Value*> sources;
  const auto inputs = node->inputs();
  for (const Value* input : node->kind() == cf::custom_backward ? inputs.slice(1, 1)
                            : followsFirst                      ? inputs.slice(0, 1)
                                                                : inputs) {
    if (input->node()->kind() != prim::ListConstruct) {
      sources.push_back(input);
    } else {
      const auto elements = input->node()->inputs();
      std::ranges::copy(followsFirst ? elements.slice(result->offset(), 1) : elements, std::back_inserter(sources));
    }
  }
  std::erase_if(sources, std::not_fn(holdsReals));
  return sources;
}

ActiveValues findActive(const Nodes& nodes, ActiveValues trained) {
  for (size_t before = 0; std::exchange(before, trained.size()) != trained.size();) spreadActivity(nodes, trained);
  return trained;
}

ActiveValues findActive(const Graph& graph, const std::vector<bool>& isTrained) {
  ActiveValues trained;
  for (const Value* input : graph.inputs()) {
    if (isTrained[input->offset()]) trained.insert(input);
  }
  return findActive(nodesOf(graph.block()), std::move(trained));
}

std::vector<bool> findSavedInputs(const Graph& graph, const ActiveValues& active) {
  const auto isOperator = [](const Node* node) { return node->kind() != prim::Param && !isControlFlow(node); };
  const auto sourcesOf = [&](const Value* value) {
    if (!active.contains(value)) return std::vector<const Value*>();
    return isOperator(makerOf(value)) ? gradientSources(value) : namesBehind(value);
  };
  std::vector<const Value*> operands;
  for (const Value* value : closureOf(graph.outputs().vec(), sourcesOf)) {
    if (active.contains(value) && isOperator(makerOf(value)))
      std::ranges::copy(operandsSavedBy(makerOf(value), active), std::back_inserter(operands));
  }
  const auto saved = closureOf(std::move(operands), namesBehind);
  return c10::fmap(graph.inputs(), [&](const Value* input) { return saved.contains(input); });
}

Watched::Watched(const Node* gradient) {
  std::ranges::copy(gradient->input(1)->node()->inputs(), std::back_inserter(copies));
  ActiveValues missing(copies.begin(), copies.end());
  for (const Node* node = gradient->prev(); !missing.empty(); node = node->prev()) {
    if (node == gradient->owningBlock()->param_node())
      throw Refusal("it differentiates by a tensor that has been written, or that another path has made", gradient);
    if (node->kind() != cf::watch || missing.erase(node->output()) == 0) nodes.push_back(node);
  }
  std::ranges::reverse(nodes);
  active = findActive(nodes, {copies.begin(), copies.end()});
}

}  // namespace cfopt

#include "lint/facts.h"

#include <torch/csrc/jit/api/function_impl.h>

#include "lint/callers.h"
#include "lint/text.h"
#include "passes/pipeline.h"
#include "support/location.h"

namespace cfopt::linter {
namespace {

GraphPtr normalisedWithCallers(const Entry& entry) {
  Graph& code = graphOf(*entry.function);
  torch::jit::GraphFunction inlined(entry.function->qualname(), inlinedWithCallers(code, entry.module), nullptr);
  return normalisedGraph(inlined, Operators::Keep);
}

/// In the place of source, the tracer keeps a Python stack: lines of "file(line): function".
bool holdsStackFrame(const Location& location) {
  const size_t end = location.text.find("): ");
  const size_t start = location.text.find_last_not_of("0123456789", end - 1);
  if (end == std::string::npos || start == std::string::npos || start + 1 == end) return false;
  return location.text.substr(0, start + 1) == location.file + '(';
}

}  // namespace

Facts::Facts(const Entry& method) : Facts(normalisedWithCallers(method), method) {}

Facts::Facts(GraphPtr lowered, Entry method)
    : entry(std::move(method)),
      graph(std::move(lowered)),
      nodes(allNodes(graph->block())),
      aliases(*graph),
      batched(*graph, aliases),
      recorded(*graph, aliases, true) {}

bool Facts::followsOnlyState(const Value* value) const {
  return recorded.follows(value, Source::State) && !recorded.follows(value, Source::Input);
}

Targets Facts::brokenBy(const Value* value) const {
  if (followsOnlyState(value)) return 0;
  return (recorded.follows(value) ? kRecorders : 0) | (batched.follows(value) ? kVmap : 0);
}

Targets Facts::brokenByControl(const Node* node) const {
  Targets targets = 0;
  for (const Value* condition : conditionsOf(node)) targets |= brokenBy(condition);
  return targets;
}

const Value* Facts::conditionWhere(const Node* node, const std::function<bool(const Value*)>& accepts) {
  const std::vector<Value*> conditions = conditionsOf(node);
  const auto found = std::ranges::find_if(conditions, accepts);
  return found == conditions.end() ? nullptr : *found;
}

Location placeOf(const Node* node) {
  Location place = locate(node);
  if (holdsStackFrame(place)) return {place.file, place.line, 1};
  if (Location call = isInPyTorch(place) ? locateCall(node) : Location(); call.line > 0) place = std::move(call);
  for (const Value* condition : conditionsOf(node)) {
    if (condition->node()->kind() == prim::Constant) continue;
    Location inner = locateExactly(condition->node());
    if (inner.line != place.line || inner.file != place.file) continue;
    place = std::move(inner);
    break;
  }
  if (const std::string_view code = codeOf(place.text); !code.empty()) {
    const auto codeEnd = static_cast<int>(code.data() + code.size() - place.text.data());
    place.length = std::clamp(codeEnd - (place.column - 1), 0, place.length);
  }
  return place;
}

bool wasTraced(const Node* node) {
  return holdsStackFrame(locateExactly(node));
}

bool followsExitFlag(const Node* node) {
  if (node->kind() != prim::If || locateExactly(node).line > 0) return false;
  const Node* setter = node->input()->node();
  return isControlFlow(setter) || (setter->kind() == prim::Param && setter->owningBlock()->owningNode() != nullptr);
}

}  // namespace cfopt::linter

#include "analysis/aliases.h"

#include <algorithm>

#include "analysis/effects.h"
#include "operators/operators.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

bool isMutable(const TypePtr& type) {
  using enum c10::TypeKind;
  return type->kind() == ListType || type->kind() == DictType || holdsTensors(type) ||
         std::ranges::any_of(type->containedTypes(), isMutable);
}

template <class Neighbours>
void addClosure(ValueSet& seen, const ValueSet& starts, const Value* barrier, Neighbours neighbours) {
  std::vector<Value*> pending;
  std::ranges::copy_if(starts, std::back_inserter(pending), [&](Value* start) { return seen.insert(start).second; });
  while (!pending.empty()) {
    Value* value = pending.back();
    pending.pop_back();
    for (const Aliases::Link& link : neighbours(value)) {
      if (link.value != barrier && seen.insert(link.value).second) pending.push_back(link.value);
    }
  }
}

}  // namespace

bool holdsTensors(const TypePtr& type) {
  using enum c10::TypeKind;
  const auto kind = type->kind();
  return kind == TensorType || kind == ClassType || kind == InterfaceType || kind == AnyType ||
         std::ranges::any_of(type->containedTypes(), holdsTensors);
}

bool isTensorArgument(const Value* input) {
  return holdsTensors(input->type()) && !input->type()->is_module();
}

bool takesTensors(const Node* node) {
  return std::ranges::any_of(node->inputs(), [](const Value* input) { return holdsTensors(input->type()); });
}

Aliases::Aliases(Graph& graph) {
  external_.insert(graph.inputs().begin(), graph.inputs().end());
  for (Node* node : allNodes(graph.block())) {
    linkNode(node);
    for (Value* target : writtenBy(node)) {
      const bool writesElements = isTensor(target) || pureName(node).starts_with("_foreach");
      (writesElements ? tensorWrites_ : containerWrites_).push_back({node, target});
    }
    if (node->kind() == prim::SetAttr) containerWrites_.push_back({node, node->input(0)});
  }
  linkStoredElements();
  ValueSet targets;
  for (const Write& write : tensorWrites_) targets.insert(write.target);
  changing_ = downstream(upstream(targets));
}

void Aliases::link(Value* value, Value* source, Route route) {
  if (value == source || isAbsent(source) || !isMutable(value->type()) || !isMutable(source->type())) return;
  sources_[value].push_back({source, route});
  derived_[source].push_back({value, route});
}

void Aliases::linkNode(Node* node) {
  const Symbol kind = node->kind();
  const auto linkAll = [&](Route route) {
    for (Value* output : node->outputs()) {
      for (Value* input : node->inputs()) link(output, input, route);
    }
  };
  if (isControlFlow(node)) return linkControlFlow(node);
  if (kind == cf::stands_for) return linkAll(Route::Opaque);
  if (isHelperCall(node) || cf::isOurs(kind) || kind == prim::tolist) return;
  if (kind == prim::Constant) {
    external_.insert(node->output());
  } else if (kind == prim::GetAttr) {
    Value* owner = base(node->input());
    const auto [first, isFirst] = attributes_.try_emplace({owner, node->s(attr::name)}, node->output());
    if (!isFirst) return link(node->output(), first->second, Route::View);
    if (owner->node()->kind() != prim::CreateObject) external_.insert(node->output());
  } else if (kind == prim::ListConstruct || kind == prim::TupleConstruct || kind == prim::DictConstruct) {
    linkAll(Route::Holds);
  } else if (pureName(node) == "data") {
    linkAll(Route::View);
  } else if (const auto* schema = node->maybeSchema(); schema != nullptr && !kind.is_prim()) {
    linkBySchema(node, *schema);
  } else {
    linkAll(Route::Opaque);
    if (effectOf(node) == Effect::Unknown) external_.insert(node->outputs().begin(), node->outputs().end());
  }
}

void Aliases::linkControlFlow(Node* node) {
  for (Value* output : node->outputs()) {
    const size_t slot = output->offset();
    if (node->kind() == prim::If) {
      Value* first = node->blocks()[0]->outputs()[slot];
      Value* second = node->blocks()[1]->outputs()[slot];
      const Route route = isAbsent(first) || isAbsent(second) ? Route::View : Route::Merge;
      link(output, first, route);
      link(output, second, route);
      continue;
    }
    const Carry carry = carryOf(node, slot);
    for (Value* merged : {carry.parameter, output}) link(merged, carry.next, Route::Merge);
    link(carry.parameter, carry.initial, Route::Merge);
    if (!node->hasAttribute(cf::entered)) link(output, carry.initial, Route::Merge);
  }
}

void Aliases::linkBySchema(Node* node, const c10::FunctionSchema& schema) {
  const size_t count = std::min(schema.arguments().size(), node->inputs().size());
  for (Value* output : node->outputs()) {
    if (output->offset() >= schema.returns().size()) break;
    const c10::AliasInfo* result = schema.returns()[output->offset()].alias_info();
    for (size_t i = 0; i < count; ++i) {
      Value* input = node->input(i);
      const c10::AliasInfo* argument = schema.arguments()[i].alias_info();
      const bool bothTensors = isTensor(input) && isTensor(output);
      const bool holdsSeveral = input->node()->kind() == prim::ListConstruct && input->node()->inputs().size() > 1;
      const bool maybeView =
          (i == 0 && has(node, kMaybeView)) || (has(node, kViewsOnlyOperand) && isTensorList(input) && !holdsSeveral);
      if (!maybeView && result != nullptr && argument != nullptr) {
        const bool isSame = result->isWrite() && argument->isWrite() && *result == *argument;
        if (!result->isWrite() || isSame) link(output, input, bothTensors || isSame ? Route::View : Route::Opaque);
      } else if (!maybeView && !isTensor(input) && !isTensor(output) && holdsTensors(input->type())) {
        link(output, input, Route::Holds);
      } else if (maybeView || (result != nullptr && !isTensor(input) && !isTensor(node->input(0)))) {
        link(output, input, Route::Opaque);
      }
    }
  }
}

void Aliases::linkStoredElements() {
  for (const auto& [node, target] : containerWrites_) {
    if (node->kind() == prim::SetAttr) {
      if (Value* read = attribute(node)) link(read, node->input(1), Route::Opaque);
      external_.insert(node->input(1));
      continue;
    }
    for (Value* container : upstream({target})) {
      if (*container->type() != *target->type()) continue;
      for (Value* stored : node->inputs().slice(1)) link(container, stored, Route::Holds);
    }
  }
}

std::span<const Aliases::Link> Aliases::sources(const Value* value) const {
  const auto found = sources_.find(value);
  return found == sources_.end() ? std::span<const Link>() : found->second;
}

std::span<const Aliases::Link> Aliases::derived(const Value* value) const {
  const auto found = derived_.find(value);
  return found == derived_.end() ? std::span<const Link>() : found->second;
}

Value* Aliases::base(Value* value, const std::function<bool(Value*)>& stop) const {
  while (!stop || !stop(value)) {
    const auto links = sources(value);
    if (links.size() != 1 || links[0].route != Route::View) break;
    value = links[0].value;
  }
  return value;
}

ValueSet Aliases::upstream(const ValueSet& starts, const Value* barrier,
                           const std::function<bool(Value*)>& opens) const {
  ValueSet found;
  addClosure(found, starts, barrier, [&](Value* value) { return sources(!opens || opens(value) ? value : nullptr); });
  return found;
}

ValueSet Aliases::downstream(const ValueSet& starts) const {
  ValueSet found;
  for (Value* start : starts) addDownstream(start, found);
  return found;
}

void Aliases::addDownstream(Value* start, ValueSet& found) const {
  addClosure(found, {start}, nullptr, [this](const Value* value) { return derived(value); });
}

bool Aliases::makesView(const Node* node) const {
  return writtenBy(node).empty() && !sources(node->outputs()[0]).empty();
}

bool Aliases::isLocalTo(Value* value, const Block* block) const {
  const bool asksForElements = isTensor(value);
  ValueSet seen{value};
  for (std::vector<Value*> pending{value}; !pending.empty();) {
    Value* name = pending.back();
    pending.pop_back();
    if (isExternal(name) || !isInside(name->node(), block)) return false;
    for (const Link& link : sources(name)) {
      if (link.route == Route::Opaque && !asksForElements) return false;
      if ((link.route != Route::Holds || asksForElements) && seen.insert(link.value).second) {
        pending.push_back(link.value);
      }
    }
  }
  return true;
}

Value* Aliases::attribute(const Node* access) const {
  const auto found = attributes_.find({base(access->input(0)), access->s(attr::name)});
  return found == attributes_.end() ? nullptr : found->second;
}

}  // namespace cfopt

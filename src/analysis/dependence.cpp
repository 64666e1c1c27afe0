#include "analysis/dependence.h"

#include <torch/csrc/jit/ir/constants.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "analysis/dimensions.h"
#include "analysis/effects.h"
#include "operators/operators.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// Tensors that meet at a merge must agree in shape, so the path decides their elements alone.
bool pathDecidesOnlyElements(const TypePtr& type) {
  if (type->cast<c10::TensorType>()) return true;
  const bool isSequence = type->cast<c10::ListType>() || type->cast<c10::TupleType>();
  return isSequence && std::ranges::all_of(type->containedTypes(), pathDecidesOnlyElements);
}

/// Whether input `index` can change the shape of the node's tensor result.
bool shapesResult(const Node* node, size_t index) {
  if (node->kind() == cf::size || isHelperCall(node)) return false;
  if (has(node, kReducesAll)) {
    const Value* dim = argumentNamed(node, "dim");
    const bool isBinary = node->kind() != aten::dot && node->inputs().size() == 2 && isTensor(node->input(1));
    const auto dims = dim != nullptr ? torch::jit::toIValue(dim) : std::optional(IValue());
    if (!isBinary && dims && (dims->isNone() || (dims->isList() && dims->toListRef().empty()))) return false;
  }
  if (takesOnlyTypeOf(node, index)) return node->kind() != aten::to && node->kind() != aten::type_as;
  if (holdsTensors(node->input(index)->type())) return true;
  if (node->kind() == aten::tensor || node->kind() == aten::as_tensor) {
    return index == 0 && node->input(0)->node()->kind() != prim::ListConstruct && !isPythonNumber(node->input(0));
  }
  if (node->kind() == aten::select || node->kind() == prim::NumToTensor) return false;
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr || index >= schema->arguments().size() || has(node, kShapeFromNumbers)) return true;
  TypePtr type = schema->arguments()[index].type();
  if (type->kind() == c10::TypeKind::OptionalType) type = type->containedType(0);
  return type->kind() != c10::TypeKind::NumberType && type->kind() != c10::TypeKind::FloatType;
}

/// Whether the node asks something that no size can change: a rank, or whether a tensor or a tuple is None.
bool ignoresSizes(const Node* node) {
  if (node->kind() == aten::len) return node->input(0)->node()->kind() == aten::size && !isListWritten(node->input(0));
  if (node->kind() == aten::__is__ || node->kind() == aten::__isnot__) {
    return node->input(0)->mustNotBeNone() && node->input(1)->mustBeNone();
  }
  return has(node, kIgnoresSizes);
}

/// For `len` of a list that has one name and is only appended to, the conditions around the appends. They alone decide
/// it, whatever the shapes of the tensors inside.
std::optional<std::vector<Value*>> conditionsOfLength(const Node* node, const Aliases& aliases) {
  if (node->kind() != aten::len || !isTensorList(node->input(0))) return std::nullopt;
  const Value* list = node->input(0);
  const auto isOtherName = [](const Aliases::Link& link) { return !isTensor(link.value) && link.value->hasUses(); };
  if (list->node()->kind() != prim::ListConstruct || aliases.isExternal(list) ||
      std::ranges::any_of(aliases.derived(list), isOtherName)) {
    return std::nullopt;
  }
  std::vector<Value*> conditions;
  for (const torch::jit::Use& use : list->uses()) {
    if (effectOf(use.user) == Effect::Unknown) return std::nullopt;
    if (writtenBy(use.user).empty()) continue;
    if (use.user->kind() != aten::append) return std::nullopt;
    for (const Node* inner = use.user; inner->owningBlock() != list->node()->owningBlock();) {
      inner = inner->owningBlock()->owningNode();
      std::ranges::copy(conditionsOf(inner), std::back_inserter(conditions));
    }
  }
  return conditions;
}

bool isFactory(const Node* node) {
  return node->kind().is_aten() && node->outputs().size() == 1 && isTensor(node->outputs()[0]) && !takesTensors(node);
}

bool reducesBatch(const Node* node) {
  return node->kind() == aten::_is_any_true || node->kind() == aten::_is_all_true;
}

}  // namespace

Dependence::Dependence(Graph& graph, const Aliases& aliases, bool forTracer, IsMask masks) : masks_(masks) {
  const auto enters = [&](const Value* value) {
    seed(value, kHost, Source::Shape);
    if (holdsTensors(value->type())) seed(value, kElements, Source::Data);
  };
  for (const Value* input : graph.inputs()) {
    enters(input);
    if (isTensorArgument(input)) seed(input, kElements, Source::Input);
  }
  const std::vector<Node*> nodes = allNodes(graph.block());
  numberValues(graph, nodes);
  for (Node* node : nodes) {
    if (isControlFlow(node)) {
      connectControlFlow(node);
    } else if (node->kind() == prim::GetAttr) {
      enters(node->output());
      flow(node->input(), kHost, node->output(), kHost);
      if (const Value* first = aliases.attribute(node)) flowBoth(first, node->output());
    } else if (const auto conditions = conditionsOfLength(node, aliases)) {
      for (const Value* condition : *conditions) flow(condition, kHost, node->output(), kHost);
    } else {
      connectOperator(node, aliases, forTracer);
    }
  }
  for (const auto& write : aliases.tensorWrites()) connectWrite(write, aliases, false);
  for (const auto& write : aliases.containerWrites()) connectWrite(write, aliases, true);
  connectStores(aliases);
  indexSuccessors();

  propagate(Source::Data);
  for (const Node* node : nodes) {
    if (!sizesByData(node)) continue;
    for (const Value* output : node->outputs()) seed(output, kHost, Source::Length);
  }
  seedSizes(graph, nodes);
  for (Source source : {Source::Shape, Source::State, Source::Batch, Source::Length, Source::Input, Source::Size}) {
    propagate(source);
  }
}

// Sizes enter where a tensor that is shaped like an argument is measured, so that its None-ness does not count.
void Dependence::seedSizes(Graph& graph, const std::vector<Node*>& nodes) {
  for (const Value* input : graph.inputs()) {
    if (isTensorArgument(input)) seed(input, kHost, Source::Size);
  }
  propagate(Source::Size);
  seeds_[static_cast<size_t>(Source::Size)].clear();
  for (const Node* node : nodes) {
    for (const Value* output : node->outputs()) {
      const auto dimension = dimensionReadBy(output);
      if (dimension && follows(dimension->tensor, Source::Size)) seed(output, kHost, Source::Size);
    }
    if (!node->kind().is_aten() && pureName(node) != "shape") continue;
    if (node->inputs().empty() || !isTensor(node->input(0)) || has(node, kIgnoresSizes | kReadsData)) continue;
    for (const Value* output : node->outputs()) {
      if (!isTensor(output) && follows(node->input(0), Source::Size)) seed(output, kHost, Source::Size);
    }
  }
}

Dependence::Vertex Dependence::vertex(const Value* value, Facet facet) {
  return static_cast<Vertex>(value->unique() * kFacets + facet);
}

void Dependence::numberValues(Graph& graph, const std::vector<Node*>& nodes) {
  const auto number = [&](const Value* value) {
    if (value->unique() >= values_.size()) values_.resize(value->unique() + 1);
    values_[value->unique()] = value;
  };
  std::ranges::for_each(graph.inputs(), number);
  for (Node* node : nodes) {
    std::ranges::for_each(node->outputs(), number);
    for (Block* block : node->blocks()) std::ranges::for_each(block->inputs(), number);
  }
}

void Dependence::flow(const Value* from, Facet fromFacet, const Value* to, Facet toFacet) {
  edges_.emplace_back(vertex(from, fromFacet), vertex(to, toFacet));
}

void Dependence::flowBoth(const Value* from, const Value* to) {
  flow(from, kHost, to, kHost);
  flow(from, kElements, to, kElements);
}

void Dependence::seed(const Value* value, Facet facet, Source source) {
  seeds_[static_cast<size_t>(source)].push_back(vertex(value, facet));
}

void Dependence::connectControlFlow(Node* node) {
  for (Value* output : node->outputs()) {
    if (node->kind() == prim::If) {
      for (Block* side : node->blocks()) flowBoth(side->outputs()[output->offset()], output);
    } else {
      // Within the loop a counter is the same for every sample still in it; only the final value follows the path.
      const Carry carry = carryOf(node, output->offset());
      flowBoth(carry.initial, carry.parameter);
      flowBoth(carry.next, carry.parameter);
      flowBoth(carry.parameter, output);
    }
    for (const Value* condition : conditionsOf(node)) {
      if (holdsTensors(output->type())) flow(condition, kHost, output, kElements);
      if (!pathDecidesOnlyElements(output->type())) flow(condition, kHost, output, kHost);
    }
  }
  if (node->kind() != prim::Loop) return;
  // A lowered loop selects its carried tensors by the path on every trip.
  for (const Value* parameter : node->blocks()[0]->inputs()) {
    for (const Value* condition : conditionsOf(node)) {
      if (holdsTensors(parameter->type())) flow(condition, kHost, parameter, kElements);
      if (isPythonNumber(parameter) && node->hasAttribute(cf::carriesTensors)) flow(condition, kHost, parameter, kHost);
    }
  }
}

void Dependence::connectOperator(Node* node, const Aliases& aliases, bool forTracer) {
  const Effect effect = effectOf(node);
  const bool isOpaque = effect == Effect::Unknown || effect == Effect::Collective;
  const bool reads = readsTensorElements(node);
  for (const Value* output : node->outputs()) {
    const bool hasElements = holdsTensors(output->type());
    if (hasElements && (effect == Effect::Random || isOpaque)) {
      for (Source source : {Source::Data, Source::Input}) seed(output, kElements, source);
    }
    if (forTracer && isFactory(node)) seed(output, kElements, Source::Data);
    if (ignoresSizes(node) && !hasElements) {
      seed(output, kHost, Source::Shape);
      continue;
    }
    if (const auto dimension = dimensionReadBy(output)) {
      const std::vector<Value*> deciders = decidersOf(*dimension, aliases);
      for (const Value* tensor : deciders) flow(tensor, kHost, output, kHost);
      if (deciders != std::vector{dimension->tensor}) seed(output, kHost, Source::Shape);
      continue;
    }
    if (reducesBatch(node)) {
      seed(output, kElements, Source::Batch);
      if (!forTracer) continue;
    }
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      const Value* input = node->input(i);
      if (!hasElements || shapesResult(node, i)) flow(input, kHost, output, kHost);
      if (hasElements) flow(input, kHost, output, kElements);
      // A tracer takes the result for data all the same.
      if (hasElements && (forTracer || !takesOnlyTypeOf(node, i))) flow(input, kElements, output, kElements);
      if (reads || (isOpaque && !hasElements)) flow(input, kElements, output, kHost);
    }
    for (const Value* operand : sizingOperands(node, masks_)) flow(operand, kElements, output, kHost);
  }
}

void Dependence::connectWrite(const Aliases::Write& write, const Aliases& aliases, bool changesContainer) {
  const Node* node = write.node;
  const bool rebinds = node->kind() == prim::SetAttr;
  Value* target = rebinds ? aliases.attribute(node) : write.target;
  if (target == nullptr) return;
  // Rebinding an attribute leaves the tensor that it held alone.
  const Facet host = rebinds ? kHost : kStoredHost;
  const Facet elements = rebinds ? kElements : kStoredElements;
  if (rebinds && aliases.isExternal(target)) {
    seed(target, kHost, Source::State);
    seed(target, kElements, Source::State);
  }
  if (effectOf(node) == Effect::Random) {
    for (Source source : {Source::Data, Source::Input}) seed(target, elements, source);
  }
  for (const Value* input : node->inputs().slice(rebinds ? 1 : 0)) {
    flow(input, kElements, target, elements);
    flow(input, kHost, target, elements);
    if (changesContainer) flow(input, kHost, target, host);
  }
  const bool replacesTensor = isTensor(node->inputs().back()) && (rebinds || node->kind() == aten::_set_item);
  for (const Block* block = node->owningBlock(); block->owningNode() != nullptr;) {
    if (aliases.isLocalTo(write.target, block)) break;
    const Node* owner = block->owningNode();
    for (const Value* condition : conditionsOf(owner)) {
      flow(condition, kHost, target, elements);
      if (changesContainer && !replacesTensor) flow(condition, kHost, target, host);
    }
    block = owner->owningBlock();
  }
}

void Dependence::connectStores(const Aliases& aliases) {
  const auto connect = [&](const std::vector<Aliases::Write>& writes, bool changeContainers) {
    ValueSet targets;
    for (const auto& write : writes) {
      if (write.node->kind() != prim::SetAttr) targets.insert(write.target);
    }
    for (Value* name : aliases.upstream(targets)) {
      if (changeContainers && isTensor(name)) continue;
      flow(name, kStoredHost, name, kHost);
      flow(name, kStoredElements, name, kElements);
      if (name->node()->kind() == prim::GetAttr && aliases.isExternal(name)) {
        seed(name, changeContainers ? kHost : kElements, Source::State);
      }
      for (const auto& link : aliases.sources(name)) {
        if (changeContainers && link.route == Aliases::Route::Holds) continue;
        if (changeContainers) flow(name, kStoredHost, link.value, kStoredHost);
        flow(name, kStoredElements, link.value, kStoredElements);
      }
    }
  };
  connect(aliases.tensorWrites(), false);
  connect(aliases.containerWrites(), true);
}

void Dependence::indexSuccessors() {
  firstSuccessor_.assign(values_.size() * kFacets + 1, 0);
  for (const auto& [tail, head] : edges_) ++firstSuccessor_[tail];
  std::partial_sum(firstSuccessor_.begin(), firstSuccessor_.end(), firstSuccessor_.begin());
  successors_.resize(edges_.size());
  for (const auto& [tail, head] : edges_ | std::views::reverse) successors_[--firstSuccessor_[tail]] = head;
  edges_ = decltype(edges_)();
}

void Dependence::propagate(Source source) {
  std::vector<Vertex>& from = reachedFrom_[static_cast<size_t>(source)];
  from.assign(values_.size() * kFacets, kUnreached);
  std::vector<Vertex> queue = seeds_[static_cast<size_t>(source)];
  for (Vertex start : queue) from[start] = start;
  for (size_t head = 0; head < queue.size(); ++head) {
    for (size_t edge = firstSuccessor_[queue[head]]; edge < firstSuccessor_[queue[head] + 1]; ++edge) {
      const Vertex next = successors_[edge];
      if (from[next] != kUnreached) continue;
      from[next] = queue[head];
      queue.push_back(next);
    }
  }
}

bool Dependence::reached(const Value* value, Facet facet, Source source) const {
  const bool isKnown = value->unique() < values_.size() && values_[value->unique()] == value;
  return isKnown && reachedFrom_[static_cast<size_t>(source)][vertex(value, facet)] != kUnreached;
}

bool Dependence::follows(const Value* value, Source source) const {
  return reached(value, kHost, source);
}

bool Dependence::elementsFollow(const Value* value, Source source) const {
  return reached(value, kElements, source);
}

bool Dependence::controlFollows(const Node* node, Source source) const {
  return std::ranges::any_of(conditionsOf(node), [&](const Value* condition) { return follows(condition, source); });
}

bool Dependence::readsData(const Node* node) const {
  return readsTensorElements(node) &&
         std::ranges::any_of(node->inputs(), [&](const Value* input) { return elementsFollow(input); });
}

bool Dependence::sizesByData(const Node* node) const {
  return std::ranges::any_of(sizingOperands(node, masks_),
                             [&](const Value* operand) { return elementsFollow(operand); });
}

std::vector<const Value*> Dependence::chain(const Value* value, Source source) const {
  std::vector<const Value*> steps;
  const Facet facet = follows(value, source) ? kHost : kElements;
  if (!reached(value, facet, source)) return steps;
  const std::vector<Vertex>& from = reachedFrom_[static_cast<size_t>(source)];
  for (Vertex at = vertex(value, facet);; at = from[at]) {
    const Value* step = values_[at / kFacets];
    if (steps.empty() || steps.back() != step) steps.push_back(step);
    if (from[at] == at) return steps;
  }
}

}  // namespace cfopt

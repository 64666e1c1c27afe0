#include "runtime/plan.h"

#include "analysis/copy_hazards.h"
#include "analysis/effects.h"
#include "analysis/gradient_flow.h"
#include "operators/operators.h"
#include "passes/pipeline.h"
#include "passes/support/views.h"
#include "runtime/process.h"

namespace cfopt {
namespace {

/// The operators that a kernel must replace to pay for its launch, unless it has control flow that ATen cannot batch.
constexpr size_t kMinBatchedOperators = 2;
constexpr size_t kMinSingleOperators = 4;

bool isAmong(const Node* node, const std::unordered_set<const Node*>& nodes) {
  for (; node != nullptr; node = node->owningBlock()->owningNode()) {
    if (nodes.contains(node)) return true;
  }
  return false;
}

/// What the nodes use from outside, but for constants.
std::vector<Value*> freeValuesOf(const std::vector<Node*>& nodes) {
  std::vector<Value*> free;
  ValueSet seen;
  for (Node* node : nodes) {
    for (Value* value : capturedBy(node)) {
      if (!isConstant(value) && seen.insert(value).second) free.push_back(value);
    }
    seen.insert(node->outputs().begin(), node->outputs().end());
  }
  return free;
}

bool isUsedOutside(const Value* value, const std::unordered_set<const Node*>& nodes) {
  return std::ranges::any_of(value->uses(), [&](const torch::jit::Use& use) { return !isAmong(use.user, nodes); });
}

bool readsMetadata(const Node* node) {
  return !node->inputs().empty() && isTensor(node->input(0)) && has(node, kReadsMetadata | kIgnoresSizes);
}

bool isView(const Node* node) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (schema == nullptr || schema->arguments().empty() || !isTensor(node->input(0)) || has(node, kMaybeView))
    return false;
  const c10::AliasInfo* alias = schema->arguments()[0].alias_info();
  return alias != nullptr && !alias->isWrite() && std::ranges::count_if(node->inputs(), isTensor) == 1;
}

bool isPlumbing(const Node* node) {
  const Symbol kind = node->kind();
  if (kind == prim::TupleConstruct || kind == prim::ListConstruct || kind == prim::TupleUnpack ||
      kind == prim::ListUnpack || kind == prim::TupleSlice || kind == prim::unchecked_cast || kind == aten::__is__ ||
      kind == aten::__isnot__ || kind == prim::Uninitialized) {
    return true;
  }
  const bool takesContainer = !node->inputs().empty() && !isTensor(node->input(0)) && !isPythonNumber(node->input(0));
  return takesContainer && (kind == aten::append || kind == Symbol::aten("extend") || kind == aten::len ||
                            kind == aten::__getitem__ || kind == prim::TupleIndex || kind == aten::add);
}

Step::Kind kindOutsideKernels(const Node* node) {
  if (isControlFlow(node)) return Step::Kind::ControlFlow;
  if (isPlumbing(node)) return Step::Kind::Plumbing;
  return isView(node) || readsMetadata(node) ? Step::Kind::View : Step::Kind::Operator;
}

GraphPtr graphOfStep(const Step& step) {
  auto graph = std::make_shared<Graph>();
  std::unordered_map<Value*, Value*> copies;
  for (Value* input : step.inputs) copies[input] = graph->addInput()->copyMetadata(input);
  const std::function<Value*(Value*)> copyOf = [&](Value* value) {
    Value*& copy = copies[value];
    if (copy == nullptr) copy = graph->prependNode(graph->createClone(value->node(), nullptr))->output();
    return copy;
  };
  for (Node* node : step.nodes) {
    Node* copy = graph->appendNode(graph->createClone(node, copyOf));
    if (step.reusesInput()) {
      Node* pure = std::exchange(copy, copy->replaceWithNewSymbol(Symbol::fromQualString(node->s(cf::reuses))));
      pure->destroy();
    }
    for (Value* output : node->outputs()) copies[output] = copy->output(output->offset());
  }
  for (Value* output : step.outputs) graph->registerOutput(copies.at(output));
  return graph;
}

void markDying(Steps& steps, const std::vector<Node*>& nodes) {
  const std::unordered_set<const Node*> own(nodes.begin(), nodes.end());
  ValueSet seen;
  for (Step& step : steps | std::views::reverse) {
    for (Value* input : step.inputs) {
      if (own.contains(input->node()) && !isUsedOutside(input, own) && seen.insert(input).second)
        step.dying.push_back(input);
    }
  }
}

/// Autograd has no derivative for aten::copy, but follows a store to every position.
void replaceWithStore(Node* copy) {
  const Emitter emit = Emitter::before(copy);
  Value* positions = emitPositionsOf(emit, copy->output());
  Value* stored = emit.op(cf::store, {copy->input(0), positions, copy->input(1)})->copyMetadata(copy->output());
  stored->node()->copyAttributes(*copy);
  copy->output()->replaceAllUsesWith(stored);
  copy->destroy();
}

TypedGraph typedForPlan(const Graph& graph, c10::ArrayRef<IValue> arguments, SpecialiseOptions options) {
  options.differentiates = Signature(arguments).needsGradients();
  TypedGraph typed =
      unrollingIfNeeded([&](bool unrollsEagerly) { return specialise(graph, arguments, options, unrollsEagerly); });
  if (!options.differentiates) return typed;
  const ActiveValues active = findActive(*typed.graph, typed.isTrained);
  for (Node* node : allNodes(typed.graph->block())) {
    if (node->hasAttribute(cf::unrecorded) && active.contains(node->output()))
      throw Refusal("it writes to a tensor that requires gradients, without recording that", typed.originOf(node));
    if (node->hasAttribute(cf::reuses)) node->removeAttribute(cf::reuses);  // Autograd may have saved the old elements.
    if (node->kind() == aten::copy) replaceWithStore(node);
  }
  return typed;
}

}  // namespace

Node* Step::originalOf(const Node* copy) const {
  if (copy == nullptr) return nodes.front();
  while (copy->owningBlock() != graph->block()) copy = copy->owningBlock()->owningNode();
  // The copies of the nodes come last, after the constants.
  size_t position = nodes.size();
  for (; copy != graph->return_node() && position > 0; copy = copy->next()) --position;
  return nodes[std::min(position, nodes.size() - 1)];
}

Plan::Plan(GraphPtr graph, const std::vector<bool>& isBatched, bool fastmath, bool isSingle)
    : graph_(std::move(graph)), aliases_(*graph_), isSingle_(isSingle), fastmath_(fastmath) {
  ValueSet changed;
  for (const Aliases::Write& write : aliases_.containerWrites()) changed.insert(write.target);
  changingContainers_ = aliases_.downstream(aliases_.upstream(changed));
  std::erase_if(changingContainers_, isTensor);
  varying_.insert(changingContainers_.begin(), changingContainers_.end());
  for (Value* input : graph_->inputs()) {
    if (isBatched[input->offset()]) varying_.insert(input);
  }
  while (spreadVariation(graph_->block())) {
  }
  refusal_ = findRefusal();
}

bool Plan::controlVaries(const Node* node) const {
  return std::ranges::any_of(conditionsOf(node), [&](const Value* condition) { return varies(condition); });
}

bool Plan::spreadVariation(Block* block) {
  const size_t before = varying_.size();
  const auto anyVaries = [&](c10::ArrayRef<Value*> values) {
    return std::ranges::any_of(values, [&](const Value* value) { return varies(value); });
  };
  for (Node* node : block->nodes()) {
    for (Block* inner : node->blocks()) spreadVariation(inner);
    for (Value* output : node->outputs()) {
      const auto carry = carryAt(output);
      if (carry && anyVaries(choicesOf(output))) varying_.insert(carry->parameter);
      if (isControlFlow(node) ? controlVaries(node) || anyVaries(choicesOf(output))
                              : anyVaries(node->inputs()) && !readsMetadata(node))
        varying_.insert(output);
    }
  }
  return varying_.size() != before;
}

std::optional<Refusal> Plan::findRefusal() const {
  for (Node* node : allNodes(graph_->block())) {
    const bool hasOwnFrame = node->kind() == prim::Enter || (!node->blocks().empty() && !isControlFlow(node));
    if (hasOwnFrame) return Refusal("it cannot be run a step at a time", node);
    if (!isSingle_ && isEndOfGradient(node)) return Refusal("it differentiates, which a step cannot do alone", node);
    if (!isSingle_ && effectOf(node) == Effect::Random) return Refusal("it draws random numbers", node);
  }
  if (isSingle_) return std::nullopt;
  if (!aliases_.tensorWrites().empty()) return Refusal("it writes in place", aliases_.tensorWrites()[0].node);

  for (const auto& [writer, container] : aliases_.containerWrites()) {
    for (const Block* block = writer->owningBlock(); block != graph_->block();
         block = block->owningNode()->owningBlock()) {
      if (controlVaries(block->owningNode()) && !aliases_.isLocalTo(container, block)) {
        return Refusal("it changes a list by the data", writer);
      }
    }
  }
  for (Value* container : changingContainers_) {
    const Node* merge = mergingNode(container);
    if (merge != nullptr && controlVaries(merge)) return Refusal("it picks by the data a list that is changed", merge);
  }
  return std::nullopt;
}

const Steps& Plan::stepsOf(Block* block) const {
  const auto lock = lockCaches();
  const auto [place, isNew] = steps_.try_emplace({block, nullptr});
  if (isNew) place->second = cut({block->nodes().begin(), block->nodes().end()}, nullptr);
  return place->second;
}

const Steps& Plan::split(const Step& kernel, const Node* culprit) const {
  const auto lock = lockCaches();
  const auto [place, isNew] = steps_.try_emplace({&kernel, culprit});
  if (isNew) place->second = cut(kernel.nodes, culprit);
  return place->second;
}

bool Plan::fitsKernel(Node* node) const {
  const auto changes = [&](Value* value) { return changingContainers_.contains(value); };
  return node->kind() != prim::RaiseException && mayFitKernel(node) &&
         std::ranges::none_of(freeValuesOf({node}), changes) && std::ranges::none_of(node->outputs(), changes);
}

/// What is the same for all samples must not be computed for each, and a view is best made before any gather.
bool Plan::canGoFirst(Node* node, const std::vector<Node*>& kernel) const {
  if (isSingle_ || node->kind() == prim::RaiseException) return false;
  const std::vector<Value*> used = freeValuesOf({node});
  if (std::ranges::any_of(used, [&](Value* value) { return std::ranges::count(kernel, value->node()) > 0; }))
    return false;
  const auto differs = [&](const Value* value) { return varies(value); };
  if (kindOutsideKernels(node) == Step::Kind::View) return std::ranges::none_of(node->inputs().slice(1), differs);
  return std::ranges::none_of(used, differs) && std::ranges::none_of(node->outputs(), differs);
}

bool Plan::isWorthKernel(const std::vector<Node*>& outer) const {
  std::vector<Node*> nodes = outer;
  for (Node* node : outer) {
    for (Block* block : node->blocks()) std::ranges::copy(allNodes(block), std::back_inserter(nodes));
  }
  size_t operators = 0;
  for (Node* node : nodes) {
    const auto isVaryingNumber = [&](const Value* value) { return isPythonNumber(value) && varies(value); };
    const bool needsKernel =
        std::ranges::any_of(node->inputs(), isVaryingNumber) || std::ranges::any_of(node->outputs(), isVaryingNumber);
    if (node->kind() == prim::Loop || (needsKernel && !isSingle_)) return true;
    if (kindOutsideKernels(node) == Step::Kind::Operator && std::ranges::any_of(node->inputs(), isTensor)) ++operators;
  }
  return operators >= (isSingle_ ? kMinSingleOperators : kMinBatchedOperators);
}

Steps Plan::cut(const std::vector<Node*>& nodes, const Node* culprit) const {
  Steps steps;
  std::vector<Node*> kernel;
  const auto addAlone = [&](Node* node) {
    const Step::Kind kind = isSingle_ && !isControlFlow(node) ? Step::Kind::Operator : kindOutsideKernels(node);
    const bool joins = isSingle_ && kind == Step::Kind::Operator && !steps.empty() && steps.back().kind == kind;
    joins ? steps.back().nodes.push_back(node) : steps.push_back({kind, {node}});
  };
  const auto endKernel = [&] {
    if (isWorthKernel(kernel)) {
      steps.push_back({Step::Kind::Kernel, kernel});
    } else {
      std::ranges::for_each(kernel, addAlone);
    }
    kernel.clear();
  };
  for (Node* node : nodes) {
    if (node->kind() == prim::Constant) continue;
    if (canGoFirst(node, kernel)) {
      addAlone(node);
    } else if (node != culprit && fitsKernel(node)) {
      kernel.push_back(node);
    } else {
      endKernel();
      addAlone(node);
    }
  }
  endKernel();
  for (Step& step : steps) complete(step);
  markDying(steps, nodes);
  return steps;
}

void Plan::complete(Step& step) const {
  const std::unordered_set<const Node*> own(step.nodes.begin(), step.nodes.end());
  step.inputs = freeValuesOf(step.nodes);
  for (Node* node : step.nodes) {
    for (Value* output : node->outputs()) {
      // Even an unused view is checked against its type, since its sizes may have been used.
      if (step.kind == Step::Kind::ControlFlow || step.kind == Step::Kind::View || isUsedOutside(output, own))
        step.outputs.push_back(output);
    }
  }
  if (step.kind == Step::Kind::ControlFlow) return;
  step.graph = graphOfStep(step);
  if (step.kind == Step::Kind::Operator && !isSingle_) mendForVmap(step.graph);
  if (step.kind != Step::Kind::Kernel || isSingle_) step.interpreter.emplace(*step.graph);
  if (step.kind != Step::Kind::Kernel) return;
  const bool isStraight = std::ranges::none_of(step.nodes, isControlFlow);
  const auto size = isStraight ? translate::Size::Tiny : translate::Size::Profitable;
  step.kernels.emplace(step.graph, translate::Settings{{.isSingle = isSingle_}, size, false, false, fastmath_, true});
}

TypedPlan::TypedPlan(const Graph& graph, c10::ArrayRef<IValue> arguments, const translate::Settings& settings)
    : typed(typedForPlan(graph, arguments, settings)),
      plan(typed.graph,
           c10::fmap(typed.inputLeaves,
                     [leaves = Signature(arguments).leaves](size_t leaf) { return isBatchedLeaf(leaves[leaf]); }),
           settings.fastmath, false) {}

}  // namespace cfopt

#include "runtime/fallback.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/jit/passes/constant_propagation.h>

#include <numeric>

#include "analysis/copy_hazards.h"
#include "analysis/effects.h"
#include "operators/operators.h"
#include "specialise/program.h"

namespace cfopt {
namespace {

bool isSharedTensor(const IValue& leaf) {
  return leaf.isTensor();
}

/// Whether doing it once for the batch differs from doing it for each sample.
bool isOrderedEffect(const Node* node) {
  const Effect effect = effectOf(node);
  return effect == Effect::Print || effect == Effect::Collective ||
         (effect == Effect::Unknown && !isEndOfGradient(node));
}

/// A batch may get a view from these where a sample gets a copy, or the reverse: it has other strides, and vmap may run
/// a rare operator on each sample and stack the results.
bool isViewByLayout(Value* value) {
  return has(value->node(), kMaybeView) && (has(value->node(), kReshapes) || !operatorOf(value->node()).fitsKernels());
}

}  // namespace

std::string Fallback::keyFor(c10::ArrayRef<IValue> arguments, size_t firstAttribute) {
  std::string key;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i >= firstAttribute && arguments[i].isBool()) {
      key += arguments[i].toBool() ? 't' : 'f';
    } else {
      key += anyLeaf(arguments[i], isBatchedLeaf) ? 'b' : '-';
      key += anyLeaf(arguments[i], isSharedTensor) ? 's' : '-';
    }
  }
  return key;
}

Fallback::Fallback(Graph& graph, c10::ArrayRef<IValue> arguments, size_t firstAttribute, bool fastmath)
    : graph_(graph.copy()), isWritten_(arguments.size()) {
  for (size_t i = firstAttribute; i < arguments.size(); ++i) {
    if (!arguments[i].isBool() || graph_->inputs()[i]->type()->kind() != c10::TypeKind::BoolType) continue;
    const WithInsertPoint start(graph_->param_node()->next());
    graph_->inputs()[i]->replaceAllUsesWith(graph_->insertConstant(arguments[i]));
  }
  torch::jit::ConstantPropagationImmutableTypes(graph_);

  for (const Node* node : allNodes(graph_->block())) {
    drawsRandomNumbers_ |= effectOf(node) == Effect::Random || effectOf(node) == Effect::Unknown;
    differentiates_ |= isEndOfGradient(node);
    const Value* scales = argumentNamed(node, "scale_grad_by_freq");
    if (scales != nullptr && torch::jit::constant_as<bool>(scales) != false)
      orderedGradient_ = Refusal("under vmap its gradient would count the indices of all samples", node).describe();
    if (isOrderedEffect(node)) orderedEffect_ = Refusal("it has an effect for each sample", node).describe();
  }
  const Aliases aliases(*graph_);
  for (const auto& [node, target] : aliases.containerWrites()) {
    const bool isOwnObject = target->node()->kind() == prim::CreateObject;
    if (!isOwnObject && !aliases.isLocalTo(target, graph_->block())) {
      orderedEffect_ = Refusal("it changes an attribute or container that all samples share", node).describe();
    }
  }
  for (const auto& [node, target] : aliases.tensorWrites()) {
    for (Value* source : aliases.upstream({target})) {
      if (!aliases.isExternal(source)) continue;
      const bool isInput = source->node() == graph_->param_node();
      if (isInput) isWritten_[source->offset()] = true;
      if (!isInput || anyLeaf(arguments[source->offset()], isSharedTensor) || has(node, kChangesLayout)) {
        orderedEffect_ = Refusal("it may write to a tensor that all samples share", node).describe();
      }
    }
  }
  for (const auto& hazard : findCopyHazards(aliases, isViewByLayout)) {
    orderedEffect_ =
        Refusal("its result may be a view or a copy, and a write would show which; use view", hazard.first->node())
            .describe();
  }
  const auto isBatched = c10::fmap(arguments, [](const IValue& argument) { return anyLeaf(argument, isBatchedLeaf); });
  const GraphPtr stepped = withoutGradModes(*graph_);
  plan_.emplace(stepped, isBatched, fastmath, std::ranges::count(isBatched, true) == 0);
  // Planning a long unrolled loop takes longer than running it, so that is done only where it is the one way.
  constexpr int64_t kMaxPlannedTrips = 32;
  translate::Settings settings{
      {.reader = Reader::Executor, .maxUnrolledTrips = plan_->refusal() ? INT64_MAX : kMaxPlannedTrips}};
  settings.fastmath = fastmath;
  typedPlans_.emplace(graph_, settings);
  hasLostGradModes_ = std::ranges::any_of(allNodes(graph_->block()), handlesNoGradContext);
  rerun_ = std::make_shared<Rerun>(*graph_);
}

IValue Fallback::runSteps(c10::ArrayRef<IValue> arguments, int64_t samples, Trace& trace) const {
  const Signature signature(arguments);
  const auto typed = typedPlans_->find(arguments, signature);
  trace.planOwner = typed;
  if (!typed->product && (plan_->refusal() || (signature.needsGradients() && !planKeepsGradients())))
    throw Refusal(*typed->refusal);
  const auto run = [&](const Stack& given) {
    return typed->product ? execute(*typed->product, given, samples, trace) : execute(*plan_, given, samples, trace);
  };
  const std::vector<size_t> written = typed->product ? typed->product->typed.writtenLeaves : std::vector<size_t>();
  if (signature.needsGradients()) {
    std::vector<size_t> all(signature.leaves.size());
    std::iota(all.begin(), all.end(), 0);
    return recordSteps({arguments.vec(), samples, written}, typed->product ? typed->product->savedLeaves : all, run,
                       rerun_)[0];
  }
  const Stack outputs = run(arguments.vec());
  for (size_t output = 1; const size_t leaf : written)
    tensorOf(signature.leaves[leaf])->copy_(*tensorOf(outputs[output++]));
  return outputs[0];
}

std::optional<std::string> Fallback::needsOrder(c10::ArrayRef<IValue> arguments) const {
  if (orderedGradient_ && (differentiates_ || Signature(arguments).needsGradients())) return orderedGradient_;
  if (orderedEffect_ || !writesOverlap(arguments)) return orderedEffect_;
  return "it may write to an argument that shares memory with itself or another";
}

bool Fallback::writesOverlap(c10::ArrayRef<IValue> arguments) const {
  if (std::ranges::count(isWritten_, true) == 0) return false;
  const Signature signature(arguments);
  size_t leaf = 0;
  bool overlaps = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    forEachLeaf(arguments[i], [&](const IValue& value) {
      overlaps |= isWritten_[i] && isBatchedLeaf(value) && overlapsAnother(signature, leaf);
      ++leaf;
    });
  }
  return overlaps;
}

Stack Fallback::withScratchCopies(c10::ArrayRef<IValue> arguments) const {
  Stack copies = arguments.vec();
  const auto clone = [](const IValue& leaf) { return box(Batched{tensorOf(leaf)->clone()}); };
  for (size_t i = 0; i < copies.size(); ++i) {
    if (isWritten_[i]) copies[i] = mapLeavesOf(copies[i], isBatchedLeaf, clone)[0];
  }
  return copies;
}

void Fallback::copyBack(c10::ArrayRef<IValue> arguments, c10::ArrayRef<IValue> copies) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!isWritten_[i]) continue;
    const Stack targets = Signature(arguments[i]).leaves;
    const Stack sources = Signature(copies[i]).leaves;
    for (size_t leaf = 0; leaf < targets.size(); ++leaf) {
      if (!isBatchedLeaf(targets[leaf])) continue;
      const at::Tensor& target = *tensorOf(targets[leaf]);
      const at::Tensor& source = *tensorOf(sources[leaf]);
      // Autograd forbids writing to a leaf, unless it is done under no_grad or through `.data`, as it then was.
      const bool isRecorded =
          !isPlainMemory(source) || !source.grad_fn() || source.grad_fn()->name() != "CloneBackward0";
      const at::AutoGradMode mode(at::GradMode::is_enabled() && isRecorded);
      target.copy_(source);
    }
  }
}

}  // namespace cfopt

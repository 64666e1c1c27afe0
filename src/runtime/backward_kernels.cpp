#include "runtime/backward_kernels.h"

#include "analysis/gradient_flow.h"
#include "runtime/cuda/launcher.h"
#include "runtime/grouping.h"
#include "runtime/process.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// The gradient of a sum or a mean is one value for all samples, and stays so.
IValue asKernelArgument(const at::Tensor& given, c10::Device device, bool isSingle) {
  if (!given.defined()) return {};
  const at::Tensor gradient = given.device() == device ? given : given.to(device);
  if (isSingle) return gradient.contiguous();
  if (gradient.size(0) > 1 && gradient.stride(0) == 0) return gradient[0].contiguous();
  return box(Batched{gradient.contiguous()});
}

void refuseLargeCopies(const TypedGraph& typed, const Signature& signature, const std::vector<size_t>& savedLeaves) {
  for (const Value* input : typed.graph->inputs()) {
    const size_t leaf = typed.inputLeaves[input->offset()];
    const bool isLarge = signature.layouts[leaf] && signature.layouts[leaf]->extent() > kMaxCheaplyCopied;
    if (isLarge && input->hasUses() && std::ranges::count(savedLeaves, leaf) == 0)
      throw Refusal("a backward kernel would need a copy of its large operand", typed.originOf(input->uses()[0].user));
  }
}

}  // namespace

BackwardKernels::BackwardKernels(const Graph& source, const translate::Translation& forward, const Signature& signature,
                                 translate::Settings settings)
    : typed_(forward.typed),
      outputLeaves_(leavesOf(forward.outputs)),
      savedLeaves_(typed_.savedLeaves()),
      settings_(std::move(settings)),
      device_(*signature.device()),
      rerun_(std::make_shared<Rerun>(source, typed_.hasBounds ? std::optional(typed_) : std::nullopt)) {
  const Graph& graph = *typed_.graph;
  const ActiveValues active = findActive(graph, typed_.isTrained);
  isActive_ = c10::fmap(graph.outputs(), [&](const Value* output) { return active.contains(output); });
  // The node around the steps of a batch has seen to their inputs. A single sample has no such node.
  if (settings_.isStep && !settings_.isSingle) savedLeaves_.reset();
  if (settings_.isStep && settings_.isSingle) refuseLargeCopies(typed_, signature, *savedLeaves_);
  // The write would count on every path, and spoil what autograd has saved of the tensor.
  for (const Value* output : graph.outputs().slice(isActive_.size() - typed_.writtenLeaves.size())) {
    if (settings_.isSingle && active.contains(output) && std::ranges::any_of(graph.nodes(), isControlFlow))
      throw Refusal("it may write to an argument, and give that a history", typed_.originOf(output->node()));
  }
  isOfSecondOrder_ =
      std::ranges::any_of(active, [](const Value* value) { return makerOf(value)->kind() == cf::gradient; });
  // Translating is quick, and tells now whether the backward pass will have a kernel.
  if (!isOfSecondOrder_) translate::translateAllBackward(forward, signature, settings_);
}

std::string BackwardKernels::explanation() const {
  if (isOfSecondOrder_ || std::ranges::count(isActive_, true) == 0) return rerun_->explanation();
  const auto lock = lockCaches();
  std::string text =
      latest_ != nullptr ? latest_->explanation : "The backward pass is one kernel, compiled when it first runs.\n";
  return text + rerun_->explanation();
}

Stack BackwardKernels::record(const std::shared_ptr<const BackwardKernels>& kernels, const Stack& arguments,
                              int64_t samples, c10::function_ref<Stack(const Stack&, at::Tensor&)> forward) {
  const auto past = std::make_shared<Past>();
  past->strides = c10::fmap(leavesOf(arguments), [](const IValue& leaf) {
    return tensorOf(leaf) != nullptr && isPlainMemory(*tensorOf(leaf)) ? at::DimVector(tensorOf(leaf)->strides())
                                                                       : at::DimVector();
  });
  const auto backward = [kernels, past](const GradientRequest& request) { return kernels->run(request, *past); };
  const std::optional<int64_t> batch = kernels->settings_.isSingle ? std::nullopt : std::optional(samples);
  return recordCall(
      {arguments, batch, kernels->typed_.writtenLeaves}, kernels->savedLeaves_,
      [&](const Stack& saved) { return forward(saved, past->trips); }, backward, kernels->rerun_);
}

const BackwardKernels::Variant& BackwardKernels::variantFor(const Signature& signature,
                                                            const std::vector<bool>& isWanted) const {
  std::vector<bool> key = isWanted;
  for (const auto& layout : signature.layouts | std::views::drop(signature.layouts.size() - isActive_.size()))
    key.insert(key.end(), {layout.has_value(), layout && layout->isBatched});
  if (const auto lock = lockCaches(); variants_.contains(key)) return *(latest_ = &variants_.at(key));

  translate::BackwardTranslation made = translate::translateBackward(typed_, signature, isWanted, settings_);
  std::string names;
  for (const Value* input : typed_.graph->inputs()) {
    if (isWanted[input->offset()]) names += (names.empty() ? "" : ", ") + input->debugNameBase();
  }
  Variant variant{made.gradients,
                  "The backward pass is one kernel, for " + names + ".\n" + made.explanation,
                  {std::move<translate::Routine&>(made), signature.device()->type(), settings_}};
  variant.explanation += variant.routine.explanation();
  const auto lock = lockCaches();
  return *(latest_ = &variants_.try_emplace(key, std::move(variant)).first->second);
}

Tensors BackwardKernels::launch(const LoadedRoutine& routine, const Signature& signature, int64_t samples,
                                const at::Tensor& trips) {
  const std::optional<at::Tensor> order =
      trips.defined() ? orderByTrips(trips, routine.pace(), signature) : std::nullopt;
  if (!order) return routine.run(signature, samples);
  Signature grouped = signature;
  for (IValue& leaf : grouped.leaves) {
    if (!isBatchedLeaf(leaf)) continue;
    // A sample moves as the stretch of memory that it spans, so that its strides stay.
    const at::Tensor& tensor = *tensorOf(leaf);
    const at::Tensor moved =
        tensor.as_strided({samples, tensor.stride(0)}, {tensor.stride(0), 1}).index_select(0, *order);
    leaf = box(Batched{moved.as_strided(tensor.sizes(), tensor.strides()), unbox<Batched>(leaf)->isNumber});
  }
  Tensors results = routine.run(grouped, samples);
  for (size_t i = 0; i < results.size(); ++i) {
    if (routine.results()[i].sampleStride) results[i] = at::empty_like(results[i]).index_copy_(0, *order, results[i]);
  }
  return results;
}

std::variant<Tensors, const char*> BackwardKernels::run(const GradientRequest& request, const Past& past) const {
  if (isOfSecondOrder_) return "the program takes gradients itself";
  if (!std::ranges::all_of(typed_.backwardChecks, [](const auto& isCurrent) { return isCurrent(); }))
    return "the backward of a custom Function reads something that has changed";
  const std::vector<at::DimVector>& strides = past.strides;
  // A hook on saved tensors may have given back other strides.
  Stack arguments = mapTensors(request.arguments, [&](const at::Tensor& tensor, size_t leaf) {
    return !isPlainMemory(tensor) || tensor.strides() == strides[leaf] ? tensor
                                                                       : copyWithStrides(tensor, strides[leaf]);
  });
  const size_t firstGiven = arguments.size();
  arguments.resize(firstGiven + isActive_.size());
  for (size_t leaf = 0; leaf < outputLeaves_.size(); ++leaf) {
    if (const ResultLeaf* output = unbox<ResultLeaf>(outputLeaves_[leaf]))
      arguments[firstGiven + output->index] = asKernelArgument(request.gradients[leaf], device_, settings_.isSingle);
  }
  const Signature signature(arguments);
  const Variant& variant =
      variantFor(signature, c10::fmap(typed_.inputLeaves, [&](size_t leaf) -> bool { return request.isWanted[leaf]; }));
  if (variant.routine.hasSums() && !signature.device()->is_cpu() && at::globalContext().deterministicAlgorithms())
    return "a GPU adds the samples' gradients in no fixed order, and deterministic algorithms are asked for";

  Tensors results;
  try {
    results = launch(variant.routine, signature, request.samples.value_or(1), past.trips);
  } catch (const SampleFailed&) {
    return "a sample has a tie, a singular matrix or an infinite factor, whose gradient only ATen can tell";
  }
  Tensors gradients(request.isWanted.size());
  for (size_t input = 0; const auto& [elements, samples] : variant.gradients) {
    const size_t leaf = typed_.inputLeaves[input++];
    // A CUDA graph is replayed on other data, which may reach the input.
    const bool isReached = !samples || isCapturing(device_) || results[*samples].item<float>() != 0;
    if (elements && isReached) gradients[leaf] = results[*elements];
  }
  return gradients;
}

}  // namespace cfopt

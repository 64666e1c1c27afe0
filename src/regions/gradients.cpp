// cf::watch and cf::gradient, where no kernel holds them. Autograd records what runs between the two. Under vmap it
// records the whole batch, in which each sample has a watched copy of its own.
#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include "cfopt/error.h"
#include "support/tree.h"

namespace cfopt {
namespace {

using Operands = std::vector<at::Tensor>;

/// Calls `function` below the vmap layers, on tensors that have a dimension in front for each.
Operands onWholeBatch(const Operands& tensors, c10::function_ref<Operands(const Operands&)> function) {
  using namespace at::functorch;
  const std::optional<DynamicLayer> layer = maybeCurrentDynamicLayer();
  if (!layer || layer->key() == TransformType::Grad) return function(tensors);
  if (layer->key() != TransformType::Vmap)
    throw Error("a compiled torch.func.grad cannot run under this transform; apply it to the model itself");
  Operands results;
  {
    const auto restore =
        c10::make_scope_exit([top = popDynamicLayer()]() mutable { pushDynamicLayer(std::move(top)); });
    results = onWholeBatch(c10::fmap(tensors,
                                     [&](const at::Tensor& tensor) {
                                       const BatchedTensorImpl* batched = maybeGetBatchedImpl(tensor);
                                       if (batched != nullptr && batched->level() == layer->layerId())
                                         return batched->bdim() == 0 ? batched->value()
                                                                     : batched->value().movedim(batched->bdim(), 0);
                                       at::DimVector sizes{layer->batchSize().expect_int()};
                                       sizes.append(tensor.sizes().begin(), tensor.sizes().end());
                                       return tensor.expand(sizes);
                                     }),
                           function);
  }
  return c10::fmap(results, [&](const at::Tensor& result) { return makeBatched(result, 0, layer->layerId()); });
}

Operands watched(const Operands& tensors) {
  TORCH_INTERNAL_ASSERT(at::GradMode::is_enabled() && !c10::InferenceMode::is_enabled(), "nothing would be recorded");
  at::Tensor copy = tensors[0].clone(at::MemoryFormat::Contiguous);
  return {copy.requires_grad() ? copy : copy.set_requires_grad(true)};
}

/// Of the last tensor, with respect to the others.
Operands gradientsOfLast(const Operands& tensors) {
  const at::Tensor& result = tensors.back();
  const Operands inputs(tensors.begin(), tensors.end() - 1);
  Operands found(inputs.size());
  if (result.requires_grad())
    found = torch::autograd::grad({result}, inputs, {at::ones_like(result)}, true, true, /*allow_unused=*/true);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!found[i].defined()) found[i] = at::zeros_like(inputs[i]);
  }
  return found;
}

const torch::jit::RegisterOperators gradientOperators({
    torch::jit::Operator(
        "cf::watch(Tensor self) -> Tensor",
        [](Stack& stack) { stack.back() = onWholeBatch({stack.back().toTensor()}, watched)[0]; },
        c10::AliasAnalysisKind::FROM_SCHEMA),
    torch::jit::Operator(
        "cf::gradient(Tensor result, Tensor[] watched) -> Tensor[]",
        [](Stack& stack) {
          Operands tensors = torch::jit::pop(stack).toTensorVector();
          tensors.push_back(stack.back().toTensor());
          stack.back() = onWholeBatch(tensors, gradientsOfLast);
        },
        c10::AliasAnalysisKind::FROM_SCHEMA),
});

}  // namespace
}  // namespace cfopt

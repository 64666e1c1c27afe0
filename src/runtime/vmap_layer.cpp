#include "runtime/vmap_layer.h"

#include <ATen/functorch/BatchedTensorImpl.h>
#include <ATen/functorch/DynamicLayer.h>
#include <c10/util/ScopeExit.h>

namespace cfopt {

Stack runUnderVmap(c10::ArrayRef<IValue> arguments, int64_t samples, Randomness randomness,
                   c10::function_ref<Stack(Stack)> function) {
  using namespace at::functorch;
  constexpr std::array kRandomness{RandomnessType::Error, RandomnessType::Different, RandomnessType::Same};
  const auto mapAll = [](c10::ArrayRef<IValue> trees, c10::function_ref<IValue(const IValue&)> change) {
    return c10::fmap(trees, [&](const IValue& tree) { return mapLeaves(tree, change); });
  };

  int64_t level = 0;
  Stack results;
  {
    level = initAndPushDynamicLayer(TransformType::Vmap, samples, kRandomness.at(static_cast<size_t>(randomness)));
    const auto leave = c10::make_scope_exit([] { popDynamicLayerAndDeleteMetadata(); });
    results = function(mapAll(arguments, [&](const IValue& leaf) -> IValue {
      const Batched* batched = unbox<Batched>(leaf);
      return batched != nullptr ? makeBatched(batched->samples, 0, level) : leaf;
    }));
  }
  return mapAll(results, [&](const IValue& leaf) {
    const BatchedTensorImpl* wrapper = leaf.isTensor() ? maybeGetBatchedImpl(leaf.toTensor()) : nullptr;
    if (wrapper == nullptr || wrapper->level() != level) return leaf;
    return box(Batched{wrapper->bdim() == 0 ? wrapper->value() : wrapper->value().movedim(wrapper->bdim(), 0)});
  });
}

}  // namespace cfopt

// The operators that stand for a write through a view in a typed graph.
#include <c10/util/strides.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include "operators/families/families.h"
#include "operators/run.h"
#include "support/symbols.h"

namespace cfopt::forms {
namespace {

void emitPositions(Call& call) {
  call.results()[0] = standInFor(call.node()->output());
  call.code().bind(call.results()[0].toTensor(), View::kPositions);
}

/// The elements of `whole` that a view of its positions names, if they are a view of it too.
std::optional<View> windowAt(const View& positions, const View& whole) {
  const at::DimVector packed = c10::contiguous_strides(whole.sizes);
  for (int64_t dim = 0; dim < whole.rank(); ++dim) {
    if (whole.sizes[dim] > 1 && whole.strides[dim] != packed[dim]) return std::nullopt;
  }
  if (positions.buffer != View::kPositions) return std::nullopt;
  return View{whole.buffer, whole.dtype, positions.sizes, positions.strides, whole.offset + positions.offset};
}

void emitStore(Call& call) {
  const View out = call.updatedSelf();
  const View positions = call.view(1);
  const View values = call.view(2);
  const std::optional<View> place = windowAt(positions, out);
  if (!place) {
    return call.code().forEach(positions.sizes, kPlain, [&](const Index& index) {
      out.store(out.unravel(positions.load(index).to(Type::I32)), values.load(index));
    });
  }
  // An operator that reused the view has put them there already.
  const bool isStored = values.buffer == place->buffer && values.sizes == place->sizes &&
                        values.strides == place->strides && values.offset.value() == place->offset.value();
  if (!isStored) call.code().copy(*place, values);
}

// The values may be a view of the same tensor, so their gradient is added once the places are clear.
void reverseStore(Pullback& back) {
  if (back.call.node()->hasAttribute(cf::unrecorded)) return back.passOn();
  const View positions = back.call.view(1);
  const std::optional<View> window = windowAt(positions, back.gradient);
  const View& whole = window ? *window : back.gradient;
  const View taken = back.code().scratch(positions.sizes, whole.dtype);
  back.code().forEach(positions.sizes, kPlain, [&](const Index& index) {
    const Index place = window ? index : whole.unravel(positions.load(index).to(Type::I32));
    taken.store(index, whole.load(place));
    whole.store(place, back.code().index(0));
  });
  if (const auto values = back.target(2)) back.code().add(*values, taken);
  back.passOn();
}

/// In place where the strides allow it, so it is the result that counts.
void storeInPlace(Stack& stack) {
  const Stack operands = torch::jit::pop(stack, 3);
  const at::Tensor& self = operands[0].toTensor();
  const at::Tensor& places = operands[1].toTensor();
  const at::Tensor values = operands[2].toTensor().to(self.options(), false, /*copy=*/true).expand_as(places);
  stack.emplace_back(self.reshape(-1).index_put_({places.reshape(-1)}, values.reshape(-1)).view(self.sizes()));
}

const torch::jit::RegisterOperators storeOperators({
    torch::jit::Operator(
        "cf::positions(int[] size, Device device) -> Tensor",
        [](Stack& stack) {
          const c10::Device device = torch::jit::pop(stack).toDevice();
          const std::vector<int64_t> sizes = stack.back().toIntVector();
          stack.back() = at::arange(c10::multiply_integers(sizes), device).view(sizes);
        },
        c10::AliasAnalysisKind::FROM_SCHEMA),
    torch::jit::Operator(
        "cf::store(Tensor self, Tensor positions, Tensor values) -> Tensor",
        [](Stack& stack) {
          IValue& self = torch::jit::peek(stack, 0, 3);
          self = self.toTensor().clone();
          storeInPlace(stack);
        },
        c10::AliasAnalysisKind::FROM_SCHEMA),
    torch::jit::Operator("cf::store_(Tensor(a!) self, Tensor positions, Tensor values) -> Tensor(a!)", storeInPlace,
                         c10::AliasAnalysisKind::FROM_SCHEMA),
});

}  // namespace

Rows storeRows() {
  return {
      {"cf::positions", kNoGradient, emitPositions},
      {"cf::store", kRearranges | kUpdates, emitStore, reverseStore},
  };
}

}  // namespace cfopt::forms

// Operators that make a tensor from numbers.

#include "operators/families/families.h"

namespace cfopt::forms {
namespace {

/// A table of different constants takes one instruction for each.
constexpr int64_t kMaxConstants = 1024;

KernelForm filled(double value) {
  return [=](Call& call) { call.define(kPlain, [&](const Index&) { return call.code().literal(Type::F64, value); }); };
}

KernelForm filledFrom(std::string_view name) {
  return [=](Call& call) {
    // A tensor is cast, whereas a number must fit.
    const Expr value = call.raw(name).isTensor() ? call.view(name).load() : call.scalar(name, call.dtype());
    call.define(kPlain, [&](const Index&) { return value; });
  };
}

View asFlat(View view) {
  view.sizes = {view.numel()};
  view.strides = {1};
  return view;
}

/// For a factory whose arguments are all known, the real operator's result is the true one.
void emitKnownValues(Call& call) {
  for (size_t position = 0; position < call.arguments().size(); ++position) {
    if (call[static_cast<int>(position)].isTensor()) refuseUnknownNumber("an argument");
  }
  const View out = asFlat(call.result());
  if (out.numel() > kMaxConstants) throw Refusal("its result is large enough for ATen");
  const at::Tensor values = call.run(call.arguments())[0].toTensor().view(-1);
  for (int64_t i = 0; i < out.numel(); ++i) out.select(0, i).store({}, call.code().number(values[i].item()));
}

/// Whole numbers need no table, if the dtype holds them exactly.
void emitRange(Call& call) {
  const auto wholeNumber = [&](const char* name, int64_t missing) -> std::optional<int64_t> {
    if (!call.has(name)) return missing;
    constexpr int64_t kExactInFloat = 1 << 24;
    const bool fits = call[name].isInt() && -kExactInFloat <= call[name].toInt() && call[name].toInt() <= kExactInFloat;
    return fits ? std::optional(call[name].toInt()) : std::nullopt;
  };
  const auto start = wholeNumber("start", 0), step = wholeNumber("step", 1);
  if (!start || !step || !wholeNumber("end", 0) || at::elementSize(call.dtype()) < sizeof(float))
    return emitKnownValues(call);
  call.code().compute(call.result(), kPlain, [&](const Index& index) { return index[0] * *step + *start; });
}

void emitTensorOfNumbers(Call& call) {
  // TorchScript takes a float through the default dtype, whichever one is asked for.
  const auto element = [&](const IValue& leaf) {
    const Expr number = call.code().number(leaf);
    const bool isRounded = number.isFloat() && call.node()->kind() != prim::NumToTensor;
    return isRounded ? number.to(c10::get_default_dtype_as_scalartype()) : number;
  };
  if (!call.raw(0).isList()) return call.define(kPlain, [&](const Index&) { return element(call.raw(0)); });
  const View out = asFlat(call.result());
  if (out.numel() > kMaxConstants) throw Refusal("its result is large enough for ATen");
  int64_t position = 0;
  forEachLeaf(call.raw(0), [&](const IValue& leaf) { out.select(0, position++).store({}, element(leaf)); });
}

}  // namespace

Rows factoryRows() {
  constexpr uint32_t kFresh = kNoGradient | kCheap | kKeepsDtype;
  return {
      {"zeros new_zeros zeros_like", kFresh, filled(0)},
      {"ones new_ones ones_like", kFresh, filled(1)},
      {"full new_full full_like", kFresh, filledFrom("fill_value")},
      {"empty empty_like new_empty", kNoGradient | kKeepsDtype, filled(0)},
      {"zero", kElementwise | kRearranges, filled(0), [](Pullback&) {}},
      {"fill", kElementwise | kRearranges, filledFrom("value"), [](Pullback& back) { back.passOn("value"); }},
      {"scalar_tensor", kFresh, filledFrom("s")},
      {"tensor prim::NumToTensor", kFresh | kTakesNumbers, emitTensorOfNumbers},
      {"as_tensor", kLinear | kMaybeView | kTakesNumbers, emitTensorOfNumbers},
      {"arange", kShapeFromNumbers, emitRange},
      {"linspace logspace eye", 0, emitKnownValues},
      {"range upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d "
       "upsample_bicubic2d upsample_trilinear3d",
       kShapeFromNumbers},
  };
}

}  // namespace cfopt::forms

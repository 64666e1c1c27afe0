// Operators that make a tensor from numbers, or a number from a tensor.

#include "translate/operator_table.h"

namespace cfopt::translate {
namespace {

/// A table of different constants takes one instruction for each.
constexpr int64_t kMaxConstants = 1024;

void fillWith(Emitter& code, const View& target, Expr value) {
  code.compute(target, kCheap, [&](const Index&) { return value; });
}

Translator filled(double value) {
  return [=](Call& call) {
    call.allowLarge("self");
    const View out = call.result();
    fillWith(call.code(), out, call.code().literal(Type::F64, value));
  };
}

Translator filledFrom(std::string_view name) {
  return [=](Call& call) {
    call.allowLarge("self");
    const View out = call.result();
    // A tensor is cast, whereas a number must fit.
    fillWith(call.code(), out, call.raw(name).isTensor() ? call.view(name).load() : call.scalar(name, out.dtype));
  };
}

View asFlat(View view) {
  view.sizes = {view.numel()};
  view.strides = {1};
  return view;
}

/// For a factory whose arguments are all known, the probe's result is the true one.
void emitKnownValues(Call& call) {
  for (size_t position = 0; position < call.arguments().size(); ++position) {
    if (call[static_cast<int>(position)].isTensor()) refuseUnknownNumber("an argument");
  }
  const View out = asFlat(call.result());
  if (out.numel() > kMaxConstants) throw Refusal("its result is large enough for ATen");
  const at::Tensor values = call.probe()[0].toTensor().view(-1);
  for (int64_t i = 0; i < out.numel(); ++i) out.select(0, i).store({}, call.code().number(values[i].item()));
}

void emitTensorOfNumbers(Call& call) {
  call.allowUnknown(0);
  if (call.raw(0).isTensor()) return (*findTensorOperator(aten::to))(call);
  const View out = asFlat(call.result());
  if (out.numel() > kMaxConstants) throw Refusal("its result is large enough for ATen");
  int64_t position = 0;
  forEachLeaf(call.raw(0), [&](const IValue& leaf) {
    // TorchScript takes a float through the default dtype, whichever one is asked for.
    const Expr number = call.code().number(leaf);
    const bool isRounded = number.isFloat() && call.node()->kind() != prim::NumToTensor;
    out.select(0, position++).store({}, isRounded ? number.to(c10::get_default_dtype_as_scalartype()) : number);
  });
}

void emitItem(Call& call) {
  IValue& result = call.probe()[0];
  const Expr value = call.view(0).load();
  if (result.isInt() && value.isFloat()) call.code().require(fitsIn(value, at::kLong));
  result = numberFrom(value.to(call.code().number(result).type()));
}

IValue listOf(const View& view, const IValue& model) {
  if (view.rank() == 0) return numberFrom(view.load());
  Stack elements = childrenOf(model);
  for (size_t i = 0; i < elements.size(); ++i)
    elements[i] = listOf(view.select(0, static_cast<int64_t>(i)), elements[i]);
  return withChildren(model, std::move(elements));
}

void emitToList(Call& call) {
  IValue& result = call.probe()[0];
  const View self = call.view(0);
  if (self.numel() > kMaxConstants) throw Refusal("its operand is large enough for ATen");
  result = listOf(self, result);
}

}  // namespace

OperatorRows factoryRows() {
  return {
      {"zeros zeros_like new_zeros zero empty empty_like new_empty", filled(0)},
      {"ones ones_like new_ones", filled(1)},
      {"full full_like new_full", filledFrom("fill_value")},
      {"fill", filledFrom("value")},
      {"scalar_tensor", filledFrom("s")},
      {"arange linspace logspace eye", emitKnownValues},
      {"tensor as_tensor prim::NumToTensor", emitTensorOfNumbers},
      {"item Bool Int Float IntImplicit FloatImplicit ScalarImplicit is_nonzero _local_scalar_dense", emitItem},
      {"prim::tolist", emitToList},
  };
}

}  // namespace cfopt::translate

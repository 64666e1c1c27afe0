// Operators that only move elements about, or give another view of them.

#include "translate/operator_table.h"

namespace cfopt::translate {
namespace {

/// A rearrangement takes one load and one store for each element of its result.
constexpr int64_t kMaxRearranged = 256;

bool hasUncertainStrides(Call& call) {
  return call.code().factsOf(call.code().bufferOf(call.raw(0).toTensor())).hasUncertainStrides;
}

/// The probe's result is all there is to a view.
void emitView(Call& call) {
  if (call.isInPlace()) throw Refusal("it changes the shape of a tensor in place");
  call.allowLarge(0);
  for (const IValue& result : call.probe()) {
    forEachLeaf(result, [&](const IValue& leaf) { call.code().locate(leaf.toTensor()); });
  }
}

void emitStridedView(Call& call) {
  const auto sizes = call.raw(0).toTensor().sizes();
  if (hasUncertainStrides(call) && std::ranges::count_if(sizes, [](int64_t size) { return size > 1; }) > 1) {
    throw Refusal("whether it is allowed depends on strides that differ from path to path; use reshape");
  }
  emitView(call);
}

/// A view where the strides allow one, and otherwise a copy in row-major order.
void emitViewOrCopy(Call& call) {
  Emitter& code = call.code();
  if (call.isInPlace()) return emitView(call);
  call.allowLarge(0);
  const at::Tensor& self = call.raw(0).toTensor();
  IValue& result = call.probe()[0];
  const bool isUncertain = hasUncertainStrides(call) && result.toTensor().dtype() == self.dtype();
  if (code.isBound(result.toTensor())) {
    if (!isUncertain) return;
    result = at::empty(result.toTensor().sizes(), self.options());
  }
  View out = call.result();
  // It may have been a view in the original, so neither of the two may be written.
  if (isUncertain && call.node()->kind() != aten::clone) {
    code.log(CopyEvent::Kind::Rename, out.buffer, code.bufferOf(self));
  }
  if (self.sizes() != out.sizes) out = code.locate(result.toTensor().view(self.sizes()));
  code.copy(out, call.view(0));
}

void emitDropout(Call& call) {
  if (call.flag("train") && call["p"].toDouble() != 0) throw Refusal("it draws random numbers");
  call.probe();
}

void emitCopyInto(Call& call) {
  call.allowTargetAsOperand();
  const View out = call.result();
  call.code().copy(out, call.view(1));
}

void emitSelect(Call& call) {
  call.allowUnknown("index");
  emitView(call);
  const Expr* position = unbox<Expr>(call.raw("index"));
  if (position == nullptr) return;
  const View self = call.code().locate(call.raw(0).toTensor());
  const int64_t dim = call.dim(self.rank());
  const View chosen = self.select(dim, call.code().checkedIndex(*position, self.sizes[dim]));
  call.probe()[0] = call.code().movedTo(call.probe()[0].toTensor(), chosen.offset);
}

/// Makes the result the `length` places along "dim" from `start` on. The sample fails unless they all exist.
void chooseWindow(Call& call, Expr start, int64_t length) {
  const at::Tensor& tensor = call.raw(0).toTensor();
  const View self = call.code().locate(tensor);
  const int64_t dim = call.dim(self.rank());
  const View window = self.narrow(dim, call.code().checkedIndex(start, self.sizes[dim] - length + 1, false), length);
  call.probe()[0] = call.code().movedTo(tensor.narrow(dim, 0, length), window.offset);
}

void emitNarrow(Call& call) {
  if (call.raw("start").isTensor()) refuseUnknownNumber("'start'");
  call.allowUnknown("start");
  emitView(call);
  if (const Expr* start = unbox<Expr>(call.raw("start"))) {
    const int64_t size = call.raw(0).toTensor().size(call["dim"].toInt());
    chooseWindow(call, select(*start < 0, *start + size, *start), call["length"].toInt());
  }
}

/// `x` as a value plus a constant.
std::pair<kernel::Value, int64_t> splitConstant(Expr x) {
  const kernel::Builder& builder = x.builder();
  const auto expression = builder.expressionOf(x.value());
  const bool isSum = expression.op == Op::Add || expression.op == Op::Sub;
  const auto constant = isSum ? builder.integerOf(expression.operands[1]) : std::nullopt;
  if (!constant || *constant < INT32_MIN || *constant > INT32_MAX) return {x.value(), 0};
  return {expression.operands[0], expression.op == Op::Add ? *constant : -*constant};
}

/// `x[i : i + n]` has one shape for as long as it stays inside x. A sample whose slice does not leaves the kernel.
void emitSlice(Call& call) {
  const Expr* start = unbox<Expr>(call.raw("start"));
  const Expr* end = unbox<Expr>(call.raw("end"));
  if (start == nullptr || end == nullptr) return emitView(call);
  const auto [startBase, startShift] = splitConstant(*start);
  const auto [endBase, endShift] = splitConstant(*end);
  const int64_t length = endShift - startShift;
  if (startBase != endBase || length < 1 || call["step"].toInt() != 1) refuseUnknownNumber("the length of the slice");
  call.allowUnknown("start");
  call.allowUnknown("end");
  emitView(call);
  if (length > call.raw(0).toTensor().size(call["dim"].toInt())) refuseUnknownNumber("the length of the slice");
  call.code().noteAssumption();
  chooseWindow(call, *start, length);
}

void emitJoin(Call& call, bool addsDimension) {
  const View out = call.result();
  const int64_t dim = call.dim(out.rank());
  int64_t filled = 0;
  for (const IValue& part : call.raw(0).toListRef()) {
    View source = call.code().read(part.toTensor());
    if (source.numel() == 0) continue;
    if (addsDimension) source = source.unsqueeze(dim);
    call.code().copy(out.narrow(dim, filled, source.sizes[dim]), source);
    filled += source.sizes[dim];
  }
}

/// Learns where each element goes by running the real operator on tensors that hold their elements' numbers.
void emitRearrangement(Call& call) {
  Emitter& code = call.code();
  if (call.isInPlace()) throw Refusal("kernels only have the form that is not in place");
  if (code.isBound(call.probe()[0].toTensor())) return;
  const View out = call.result();
  if (out.numel() > kMaxRearranged) throw Refusal("its result is large enough for ATen");

  Stack numbered = call.arguments();
  for (size_t position = 1; position < numbered.size(); ++position) {
    if (call[static_cast<int>(position)].isTensor()) refuseUnknownNumber("the place of each element");
  }
  std::vector<std::pair<int64_t, View>> sources;
  int64_t next = 1;  // 0 is for padding.
  numbered[0] = mapLeaves(numbered[0], [&](const IValue& leaf) {
    const at::Tensor& tensor = leaf.toTensor();
    sources.emplace_back(next, code.read(tensor));
    next += tensor.numel();
    return IValue(at::arange(sources.back().first, next, at::kDouble).view(tensor.sizes()));
  });
  const at::Tensor origins = call.run(numbered)[0].toTensor().to(at::kLong).contiguous();
  for (int64_t i = 0; i < out.numel(); ++i) {
    const int64_t origin = origins.const_data_ptr<int64_t>()[i];
    Expr value = code.index(0);
    for (const auto& [first, source] : sources) {
      if (origin >= first && origin < first + source.numel())
        value = source.load(source.unravel(code.index(origin - first)));
    }
    out.store(out.unravel(code.index(i)), value);
  }
}

void emitPad(Call& call) {
  const bool isConstant = !call.has("mode") || call["mode"].toStringRef() == "constant";
  if (!isConstant || std::ranges::any_of(call["pad"].toIntVector(), [](int64_t width) { return width < 0; })) {
    if (call.has("value") && call["value"].toScalar().toDouble() != 0) throw Refusal("it both crops and fills");
    return emitRearrangement(call);
  }
  const View out = call.result();
  const View self = call.view(0);
  const Expr value = call.has("value") ? call.scalar("value", out.dtype) : call.code().index(0);
  call.code().compute(out, kCheap, [&](const Index&) { return value; });
  const std::vector<int64_t> widths = call["pad"].toIntVector();
  View inner = out;
  for (size_t pair = 0; pair < widths.size() / 2; ++pair) {
    const int64_t dim = out.rank() - 1 - static_cast<int64_t>(pair);
    inner = inner.narrow(dim, widths[2 * pair], self.sizes[dim]);
  }
  call.code().copy(inner, self);
}

void emitRepeatInterleave(Call& call) {
  if (call.raw("repeats").isTensor()) throw Refusal("the size of its result depends on the data");
  emitRearrangement(call);
}

}  // namespace

OperatorRows movementRows() {
  return {
      {"alias detach prim::data squeeze unsqueeze t transpose permute movedim numpy_T "
       "mT expand expand_as broadcast_to broadcast_tensors diagonal unfold unbind split "
       "split_with_sizes chunk unsafe_chunk unflatten atleast_1d atleast_2d meshgrid positive",
       emitView},
      {"view view_as", emitStridedView},
      {"reshape reshape_as flatten ravel contiguous clone to _to_copy type_as cpu", emitViewOrCopy},
      {"dropout", emitDropout},
      {"copy", emitCopyInto},
      {"select", emitSelect},
      {"slice", emitSlice},
      {"narrow", emitNarrow},
      {"cat", [](Call& call) { emitJoin(call, false); }},
      {"stack", [](Call& call) { emitJoin(call, true); }},
      {"flip fliplr flipud roll rot90 repeat tile hstack vstack column_stack tril triu diag diag_embed",
       emitRearrangement},
      {"repeat_interleave", emitRepeatInterleave},
      {"pad constant_pad_nd", emitPad},
  };
}

}  // namespace cfopt::translate

// Operators that only move elements about, or give another view of them.

#include "operators/families/families.h"
#include "operators/run.h"
#include "support/symbols.h"

namespace cfopt::forms {
namespace {

/// A rearrangement takes one load and one store for each element of its result.
constexpr int64_t kMaxRearranged = 256;

/// A view where the stand-in's strides allow one, and otherwise a copy in row-major order.
void emitReshape(Call& call) {
  const at::Tensor& self = call.raw(0).toTensor();
  const at::Tensor result = self.reshape(standInFor(call.node()->output()).sizes());
  call.results()[0] = result;
  if (result.is_alias_of(self)) return;
  call.code().adopt(result);
  call.code().copy(call.code().locate(result.view(self.sizes())), call.view(0));
}

KernelForm copyOf(int position) {
  return [=](Call& call) { call.define(kPlain, [&](const Index& index) { return call.view(position).load(index); }); };
}

void emitAlias(Call& call) {
  call.node()->hasAttribute(cf::reuses) ? void(call.updatedSelf()) : emitView(call);
}

void emitSelect(Call& call) {
  emitView(call);
  const Expr* position = unbox<Expr>(call.raw("index"));
  if (position == nullptr) return;
  const View self = call.view(0);
  const int64_t dim = call.dim(self.rank());
  const View chosen = self.select(dim, call.code().checkedIndex(*position, self.sizes[dim]));
  call.results()[0] = call.code().movedTo(call.results()[0].toTensor(), chosen.offset);
}

/// The places along "dim" from "start" on, as many as the result has. The sample fails unless they all exist.
void emitWindow(Call& call) {
  if (isConstant(call.node()->input(2))) return emitView(call);
  const View self = call.view(0);
  const int64_t dim = call.dim(self.rank());
  const int64_t length = standInFor(call.node()->output()).size(dim);
  Expr start = call.code().number(call.raw("start"));
  if (call.node()->kind() == aten::narrow) {
    start = select(start < 0, start + self.sizes[dim], start);
  } else {
    call.code().noteAssumption();  // A slice would be cut short instead.
  }
  const View window = self.narrow(dim, call.code().checkedIndex(start, self.sizes[dim] - length + 1, false), length);
  call.results()[0] = call.code().movedTo(call.raw(0).toTensor().narrow(dim, 0, length), window.offset);
}

void emitJoin(Call& call, bool addsDimension) {
  const View out = call.result();
  const int64_t dim = call.dim(out.rank());
  int64_t filled = 0;
  for (const IValue& part : call.raw(0).toListRef()) {
    View source = call.code().locate(part.toTensor());
    if (source.numel() == 0) continue;
    if (addsDimension) source = source.unsqueeze(dim);
    call.code().copy(out.narrow(dim, filled, source.sizes[dim]), source);
    filled += source.sizes[dim];
  }
}

/// Learns where each element goes by running the real operator on tensors that hold their elements' numbers.
void emitRearrangement(Call& call) {
  Code& code = call.code();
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
    sources.emplace_back(next, code.locate(tensor));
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
  call.code().compute(out, kPlain, [&](const Index&) { return value; });
  const std::vector<int64_t> widths = call["pad"].toIntVector();
  View inner = out;
  for (size_t pair = 0; pair < widths.size() / 2; ++pair) {
    const int64_t dim = out.rank() - 1 - static_cast<int64_t>(pair);
    inner = inner.narrow(dim, widths[2 * pair], self.sizes[dim]);
  }
  call.code().copy(inner, self);
}

}  // namespace

void emitView(Call& call) {
  call.results() = call.run(call.arguments());
}

// Specialising writes each operator that may be a view or a copy as one of reshape, clone and _to_copy.
Rows movementRows() {
  return {
      {"alias", 0, emitAlias},
      {"detach prim::data", kKeepsDtype | kNoGradient | kCheap | kChangesLayout, emitView},
      {"squeeze unsqueeze t transpose swapaxes swapdims", kRearranges | kChangesLayout, emitView},
      {"permute movedim diagonal", kRearranges, emitView},
      {"numpy_T mT broadcast_tensors meshgrid positive", 0, emitView},
      {"expand expand_as broadcast_to", kRearranges | kOverlapsItself, emitView},
      {"unfold", kOverlapsItself, emitView},
      {"unbind split split_with_sizes chunk", kRearranges | kSplits, emitView},
      {"unsafe_chunk unsafe_split unsafe_split_with_sizes", kRearranges | kSplits | kMaybeView, emitView},
      {"tensor_split", kRearranges | kShapeFromData, emitView},
      {"view view_as unflatten", kRearranges | kReshapes, emitReshape},
      {"reshape reshape_as _unsafe_view flatten ravel contiguous", kRearranges | kMaybeView | kReshapes, emitReshape},
      {"atleast_1d atleast_2d atleast_3d cpu cuda resolve_conj", kRearranges | kMaybeView, emitView},
      {"to type_as", kLinear | kMaybeView, copyOf(0)},
      {"_to_copy", kLinear, copyOf(0)},
      {"clone", kRearranges | kCheap, copyOf(0)},
      {"copy", kElementwise | kRearranges, copyOf(1)},
      {"select", kRearranges | kTakesNumbers, emitSelect},
      {"slice narrow", kRearranges | kTakesNumbers, emitWindow},
      {"cat", kRearranges, [](Call& call) { emitJoin(call, false); }},
      {"stack", kRearranges, [](Call& call) { emitJoin(call, true); }},
      {"flip roll repeat", kRearranges, emitRearrangement},
      {"fliplr flipud rot90 tile hstack vstack column_stack tril triu diag diag_embed", 0, emitRearrangement},
      {"repeat_interleave", kShapeFromData, emitRearrangement},
      {"pad constant_pad_nd", 0, emitPad},
      {"to_dense dequantize conj_physical sum_to_size unflatten_dense_tensors lift", kMaybeView},
      {"einsum cartesian_prod flatten_dense_tensors", kViewsOnlyOperand},
      {"as_strided", kRearranges | kChangesLayout | kOverlapsItself},
      {"resize resize_as set", kRearranges | kChangesLayout},
  };
}

}  // namespace cfopt::forms

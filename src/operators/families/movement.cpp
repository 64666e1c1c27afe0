// Operators that only move elements about, or give another view of them.

#include <c10/util/strides.h>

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

void reverseReshape(Pullback& back) {
  const View target = *back.target(0);
  if (target.buffer == back.gradient.buffer) return;
  View gradient = back.gradient;
  gradient.sizes = target.sizes;
  gradient.strides = c10::contiguous_strides(target.sizes);
  back.code().add(target, gradient);
}

KernelForm copyOf(int position) {
  return [=](Call& call) { call.define(kPlain, [&](const Index& index) { return call.view(position).load(index); }); };
}

void emitCopies(Call& call) {
  call.results()[0] = mapLeaves(call.raw(0), [&](const IValue& leaf) {
    const at::Tensor copy = at::empty_like(leaf.toTensor());
    call.code().copy(call.code().adopt(copy), call.code().locate(leaf.toTensor()));
    return IValue(copy);
  });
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

/// Visits each part of `cat` or `stack` by its position, with the window of `whole` that has its shape.
void forEachJoined(Call& call, const View& whole, c10::function_ref<void(size_t, const View&)> visit) {
  const int64_t dim = call.dim(whole.rank());
  const bool addsDimension = call.node()->kind() == aten::stack;
  const auto parts = call.raw(0).toListRef();
  for (size_t i = 0, filled = 0; i < parts.size(); ++i) {
    if (parts[i].toTensor().numel() == 0) continue;
    const int64_t length = addsDimension ? 1 : parts[i].toTensor().size(dim);
    visit(i, addsDimension ? whole.select(dim, filled) : whole.narrow(dim, filled, length));
    filled += length;
  }
}

void emitJoin(Call& call) {
  forEachJoined(call, call.result(), [&](size_t part, const View& window) {
    call.code().copy(window, call.code().locate(call.raw(0).toListRef()[part].toTensor()));
  });
}

void reverseJoin(Pullback& back) {
  forEachJoined(back.call, back.gradient, [&](size_t part, const View& window) {
    if (const auto target = back.targetInList(part)) back.code().add(*target, window);
  });
}

/// Where an element of a rearrangement comes from: the position of a tensor in the first argument, and a place in it.
struct Origin {
  size_t source;
  int64_t element;
};

/// Learns where each element goes by running the real operator on tensors that hold their elements' numbers. Padding
/// has no origin.
std::vector<std::optional<Origin>> originsOf(const Call& call) {
  Stack numbered = call.arguments();
  for (size_t position = 1; position < numbered.size(); ++position) {
    if (call[static_cast<int>(position)].isTensor()) refuseUnknownNumber("the place of each element");
  }
  std::vector<int64_t> starts{1};  // 0 is for padding.
  numbered[0] = mapLeaves(numbered[0], [&](const IValue& leaf) {
    const int64_t first = starts.back();
    starts.push_back(first + leaf.toTensor().numel());
    return IValue(at::arange(first, starts.back(), at::kDouble).view(leaf.toTensor().sizes()));
  });
  const at::Tensor numbers = call.run(numbered)[0].toTensor().to(at::kLong).contiguous();
  std::vector<std::optional<Origin>> origins;
  for (const int64_t number : std::span(numbers.const_data_ptr<int64_t>(), numbers.numel())) {
    const size_t after = std::ranges::upper_bound(starts, number) - starts.begin();
    origins.push_back(after == 0 ? std::nullopt : std::optional(Origin{after - 1, number - starts[after - 1]}));
  }
  return origins;
}

void emitRearrangement(Call& call) {
  Code& code = call.code();
  const View out = call.result();
  if (out.numel() > kMaxRearranged) throw Refusal("its result is large enough for ATen");
  std::vector<View> sources;
  forEachLeaf(call.raw(0), [&](const IValue& leaf) { sources.push_back(code.locate(leaf.toTensor())); });
  for (int64_t place = 0; const std::optional<Origin>& origin : originsOf(call)) {
    const View* source = origin ? &sources[origin->source] : nullptr;
    const Expr value = origin ? source->load(source->unravel(code.index(origin->element))) : code.index(0);
    out.store(out.unravel(code.index(place++)), value);
  }
}

void reverseRearrangement(Pullback& back) {
  Code& code = back.code();
  for (int64_t place = 0; const std::optional<Origin>& origin : originsOf(back.call)) {
    const Index index = back.gradient.unravel(code.index(place++));
    if (!origin) continue;
    if (const auto target = back.call.raw(0).isList() ? back.targetInList(origin->source) : back.target(0))
      target->add(target->unravel(code.index(origin->element)), back.gradient.load(index));
  }
}

/// For flip and roll: the place of the operand that goes to `index`.
Index placeBefore(const Call& call, const View& operand, Index index) {
  std::vector<int64_t> dims = call["dims"].toIntVector();
  if (call.has("shifts") && dims.empty()) dims = {0};
  for (size_t i = 0; i < dims.size() && operand.rank() > 0; ++i) {
    const int64_t dim = c10::maybe_wrap_dim(dims[i], operand.rank()), size = operand.sizes[dim];
    if (call.has("shifts")) {
      const Expr place = index[dim] - (call["shifts"].toIntVector()[i] % size + size) % size;
      index[dim] = select(place < 0, place + size, place);
    } else {
      index[dim] = (size - 1) - index[dim];
    }
  }
  return index;
}

bool rollsAllAsOne(const Call& call) {
  return call.has("shifts") && call["dims"].toListRef().empty() && call.raw(0).toTensor().dim() > 1;
}

void emitReordering(Call& call) {
  if (rollsAllAsOne(call)) return emitRearrangement(call);
  const View operand = call.view(0);
  call.code().compute(call.result(), kPlain,
                      [&](const Index& index) { return operand.load(placeBefore(call, operand, index)); });
}

void reverseReordering(Pullback& back) {
  if (rollsAllAsOne(back.call)) return reverseRearrangement(back);
  const View target = *back.target(0);
  back.code().forEach(target.sizes, kPlain, [&](const Index& index) {
    target.add(placeBefore(back.call, target, index), back.gradient.load(index));
  });
}

/// The window of `padded` that holds the operand, unless the padding reflects, wraps or crops.
std::optional<View> insideOfPadding(const Call& call, View padded) {
  const std::vector<int64_t> widths = call["pad"].toIntVector();
  const bool isConstant = !call.has("mode") || call["mode"].toStringRef() == "constant";
  if (!isConstant || std::ranges::any_of(widths, [](int64_t width) { return width < 0; })) return std::nullopt;
  for (size_t pair = 0; pair < widths.size() / 2; ++pair) {
    const int64_t dim = padded.rank() - 1 - static_cast<int64_t>(pair);
    padded = padded.narrow(dim, widths[2 * pair], call.raw(0).toTensor().size(dim));
  }
  return padded;
}

void emitPad(Call& call) {
  const View out = call.result();
  const std::optional<View> inside = insideOfPadding(call, out);
  if (!inside) {
    if (call.has("value") && call["value"].toScalar().toDouble() != 0) throw Refusal("it both crops and fills");
    return emitRearrangement(call);
  }
  const Expr value = call.has("value") ? call.scalar("value", out.dtype) : call.code().index(0);
  call.code().compute(out, kPlain, [&](const Index&) { return value; });
  call.code().copy(*inside, call.view(0));
}

void reversePad(Pullback& back) {
  const std::optional<View> inside = insideOfPadding(back.call, back.gradient);
  inside ? back.code().add(*back.target(0), *inside) : reverseRearrangement(back);
}

}  // namespace

void emitView(Call& call) {
  call.results() = call.run(call.arguments());
}

// Specialising writes each operator that may be a view or a copy as one of reshape, clone and _to_copy.
Rows movementRows() {
  return {
      {"alias", kUpdates | kKeepsDtype, emitAlias, passGradientOn},
      {"detach prim::data", kKeepsDtype | kNoGradient | kCheap | kChangesLayout, emitView},
      {"squeeze unsqueeze t transpose swapaxes swapdims", kPlainView | kChangesLayout, emitView},
      {"permute movedim diagonal", kPlainView, emitView},
      {"numpy_T mT broadcast_tensors meshgrid positive", kViews | kKeepsDtype, emitView},
      {"expand expand_as broadcast_to", kPlainView | kOverlapsItself, emitView, passGradientOn},
      {"unfold", kViews | kKeepsDtype | kOverlapsItself, emitView},
      {"unbind split split_with_sizes chunk", kPlainView | kSplits, emitView},
      {"unsafe_chunk unsafe_split unsafe_split_with_sizes", kPlainView | kSplits | kMaybeView, emitView},
      {"tensor_split", kPlainView | kShapeFromData | kReadsSizing, emitView},
      {"view view_as unflatten", kPlainView | kReshapes, emitReshape, reverseReshape},
      {"reshape reshape_as _unsafe_view flatten ravel contiguous", kPlainView | kMaybeView | kReshapes, emitReshape,
       reverseReshape},
      {"atleast_1d atleast_2d atleast_3d cpu cuda resolve_conj", kPlainView | kMaybeView, emitView},
      {"to type_as", kLinear | kMaybeView, copyOf(0), passGradientOn},
      {"_to_copy cf::watch", kLinear | kKeepsDtype, copyOf(0), passGradientOn},
      {"clone", kRearranges | kCheap, copyOf(0), passGradientOn},
      {"copy", kElementwise | kRearranges, copyOf(1), [](Pullback& back) { back.passOn(1); }},
      {"cf::custom_backward", 0, emitCopies},  // Each node has a derivative of its own.
      {"select", kPlainView | kTakesNumbers, emitSelect},
      {"slice narrow", kPlainView | kTakesNumbers, emitWindow},
      {"cat stack", kRearranges | kPromotes, emitJoin, reverseJoin},
      {"flip roll", kRearranges, emitReordering, reverseReordering},
      {"repeat", kRearranges, emitRearrangement, reverseRearrangement},
      {"fliplr flipud rot90 tile hstack vstack column_stack tril triu diag diag_embed", kKeepsDtype, emitRearrangement,
       reverseRearrangement},
      {"repeat_interleave", kShapeFromData | kKeepsDtype, emitRearrangement, reverseRearrangement},
      {"pad constant_pad_nd", kKeepsDtype, emitPad, reversePad},
      {"to_dense dequantize conj_physical sum_to_size unflatten_dense_tensors lift", kMaybeView},
      {"einsum cartesian_prod flatten_dense_tensors", kViewsOnlyOperand},
      {"as_strided", kRearranges | kChangesLayout | kOverlapsItself},
      {"resize resize_as set", kRearranges | kChangesLayout},
  };
}

}  // namespace cfopt::forms

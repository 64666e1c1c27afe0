// Reads and writes at positions that the data gives. A position out of range fails the sample.

#include "operators/families/families.h"

namespace cfopt::forms {
namespace {

bool isMaskIndex(const IValue& index) {
  return index.isTensor() &&
         (index.toTensor().scalar_type() == at::kBool || index.toTensor().scalar_type() == at::kByte);
}

/// NumPy's advanced indexing: `self[indices]`, where an index is an integer tensor or None.
class Selection {
 public:
  Selection(Code& code, View self, c10::ArrayRef<IValue> indices) : code_(code), self_(std::move(self)) {
    for (size_t dim = 0; dim < indices.size(); ++dim) {
      if (indices[dim].isNone()) continue;
      dims_.push_back(static_cast<int64_t>(dim));
      indices_.push_back(code.locate(indices[dim].toTensor()));
      sizes_ = at::infer_size_dimvector(sizes_, indices_.back().sizes);
    }
    if (dims_.empty()) throw Refusal("it has no index");
    const bool areAdjacent = dims_.back() - dims_.front() + 1 == std::ssize(dims_);
    firstDim_ = areAdjacent ? dims_.front() : 0;
  }

  /// Visits each chosen part of `self`, with the part of `other` that goes with it.
  void forEachPart(View other, c10::function_ref<void(const View& chosen, const View& part)> visit) const {
    while (other.rank() < self_.rank() - std::ssize(dims_) + std::ssize(sizes_)) other = other.unsqueeze(0);
    int64_t weight = self_.numel();
    for (const int64_t dim : dims_) weight /= std::max<int64_t>(self_.sizes[dim], 1);
    code_.forEach(sizes_, weight, [&](const Index& index) {
      View chosen = self_;
      for (size_t i = dims_.size(); i-- > 0;) {
        chosen = chosen.select(dims_[i], code_.checkedIndex(indices_[i].load(index), self_.sizes[dims_[i]]));
      }
      View part = other;
      for (const Expr& position : index) part = part.select(firstDim_, position);
      visit(chosen, part);
    });
  }

 private:
  Code& code_;
  View self_;
  std::vector<int64_t> dims_;
  std::vector<View> indices_;
  at::DimVector sizes_;
  int64_t firstDim_ = 0;
};

void emitIndex(Call& call) {
  const auto indices = call.raw("indices").toListRef();
  const View out = call.result();
  Selection(call.code(), call.view(0), indices).forEachPart(out, [&](const View& chosen, const View& part) {
    call.code().copy(part, chosen);
  });
}

void reverseIndex(Pullback& back) {
  Selection(back.code(), *back.target(0), back.call.raw("indices").toListRef())
      .forEachPart(back.gradient, [&](const View& chosen, const View& part) { back.code().add(chosen, part); });
}

/// The one index of a write, shaped so that it is broadcast to a tensor of this rank.
View maskAmong(Code& code, c10::ArrayRef<IValue> indices, int64_t rank) {
  const auto given = std::ranges::find_if(indices, isMaskIndex);
  View mask = code.locate(given->toTensor());
  while (mask.rank() < rank - (given - indices.begin())) mask = mask.unsqueeze(mask.rank());
  return mask;
}

void emitMaskedPut(Call& call) {
  const auto indices = call.raw("indices").toListRef();
  const at::Tensor& values = call.raw("values").toTensor();
  if (std::ranges::count_if(indices, &IValue::isTensor) != 1 || values.numel() != 1 || call.flag("accumulate")) {
    throw Refusal("the number of elements that it writes depends on the data; use torch.where", nullptr,
                  Refusal::Cure::Bounds);
  }
  const View out = call.updatedSelf();
  const View mask = maskAmong(call.code(), indices, out.rank());
  const Expr value = values.dtype() == out.dtype ? call.view("values").load() : call.scalar("values", out.dtype);
  call.code().compute(out, kPlain, [&](const Index& index) {
    const Expr isChosen = mask.load(index).to(Type::Bool);
    return select(isChosen, value, out.load(index));
  });
}

void emitIndexPut(Call& call) {
  const auto indices = call.raw("indices").toListRef();
  if (std::ranges::any_of(indices, isMaskIndex)) return emitMaskedPut(call);
  const View out = call.updatedSelf();
  const bool accumulates = call.flag("accumulate");
  Selection(call.code(), out, indices).forEachPart(call.view("values"), [&](const View& chosen, const View& part) {
    accumulates ? call.code().add(chosen, part) : call.code().copy(chosen, part);
  });
}

void reverseMaskedPut(Pullback& back) {
  const View mask = maskAmong(back.code(), back.call.raw("indices").toListRef(), back.gradient.rank());
  const auto isChosen = [&](const Index& index) { return mask.load(index).to(Type::Bool); };
  back.add("values", [&](const Index& index) { return select(isChosen(index), back.gradient.load(index), 0); });
  back.code().compute(back.gradient, kPlain,
                      [&](const Index& index) { return select(isChosen(index), 0, back.gradient.load(index)); });
  back.passOn();
}

// Autograd gives the gradient of a place to every value that was written there, so all are read before any is cleared.
void reverseIndexPut(Pullback& back) {
  const auto indices = back.call.raw("indices").toListRef();
  if (std::ranges::any_of(indices, isMaskIndex)) return reverseMaskedPut(back);
  const Selection selection(back.code(), back.gradient, indices);
  if (const auto values = back.target("values"))
    selection.forEachPart(*values, [&](const View& chosen, const View& part) { back.code().add(part, chosen); });
  if (!back.call.flag("accumulate"))
    selection.forEachPart(back.call.view("values"),
                          [&](const View& chosen, const View&) { back.code().fill(chosen, 0); });
  back.passOn();
}

/// Visits the slices of `self` that the 1-d argument "index" names, each with its place in that argument.
void forEachIndexedSlice(Call& call, const View& self, bool countsFromEnd,
                         c10::function_ref<void(const View& slice, int64_t dim, Expr place)> visit) {
  const View whole = self.atLeast1d();
  const View positions = call.view("index").atLeast1d();
  const int64_t dim = call.dim(whole.rank());
  call.code().forEach(positions.sizes, whole.numel() / std::max<int64_t>(whole.sizes[dim], 1), [&](const Index& i) {
    visit(whole.select(dim, call.code().checkedIndex(positions.load(i), whole.sizes[dim], countsFromEnd)), dim, i[0]);
  });
}

void emitIndexSelect(Call& call) {
  const View out = call.result().atLeast1d();
  forEachIndexedSlice(call, call.view(0), false, [&](const View& slice, int64_t dim, Expr place) {
    call.code().copy(out.select(dim, place), slice);
  });
}

void reverseIndexSelect(Pullback& back) {
  forEachIndexedSlice(back.call, *back.target(0), false, [&](const View& slice, int64_t dim, Expr place) {
    back.code().add(slice, back.gradient.atLeast1d().select(dim, place));
  });
}

void requireFullPrecisionSums(const View& out) {
  if (at::isReducedFloatingType(out.dtype)) throw Refusal("ATen rounds this differently from one size to another");
}

void emitIndexUpdate(Call& call, bool accumulates) {
  if (call.has("alpha") && call["alpha"].toScalar().toDouble() != 1) throw Refusal("kernels do not take 'alpha' here");
  const View out = call.updatedSelf();
  if (accumulates && out.rank() > 1) requireFullPrecisionSums(out);
  const View source = call.view("source").atLeast1d();
  forEachIndexedSlice(call, out, false, [&](const View& slice, int64_t dim, Expr place) {
    accumulates ? call.code().add(slice, source.select(dim, place))
                : call.code().copy(slice, source.select(dim, place));
  });
}

void reverseIndexUpdate(Pullback& back, bool accumulates) {
  if (const auto source = back.target("source")) {
    forEachIndexedSlice(back.call, back.gradient, false, [&](const View& slice, int64_t dim, Expr place) {
      back.code().add(source->atLeast1d().select(dim, place), slice);
    });
  }
  if (!accumulates)
    forEachIndexedSlice(back.call, back.gradient, false,
                        [&](const View& slice, int64_t, Expr) { back.code().fill(slice, 0); });
  back.passOn();
}

void reverseIndexFill(Pullback& back) {
  forEachIndexedSlice(back.call, back.gradient, true, [&](const View& slice, int64_t, Expr) {
    if (const auto value = back.target("value")) back.code().add(*value, slice);
    back.code().fill(slice, 0);
  });
  back.passOn();
}

void emitIndexFill(Call& call) {
  const View out = call.updatedSelf();
  const Expr value = call.scalar("value", out.dtype);
  forEachIndexedSlice(call, out, true, [&](const View& slice, int64_t, Expr) {
    call.code().compute(slice, kPlain, [&](const Index&) { return value; });
  });
}

/// Visits each place of the argument "index", with the place of `indexed` that it names.
void forEachNamedPlace(Call& call, const View& indexed, c10::function_ref<void(const Index&, const Index&)> visit) {
  const View positions = call.view("index").atLeast1d();
  const int64_t dim = call.dim(indexed.rank());
  call.code().forEach(positions.sizes, kPlain, [&](const Index& index) {
    Index place = index;
    place[dim] = call.code().checkedIndex(positions.load(index), indexed.sizes[dim], false);
    visit(index, place);
  });
}

void emitGather(Call& call) {
  const View out = call.result().atLeast1d();
  const View self = call.view(0).atLeast1d();
  forEachNamedPlace(call, self, [&](const Index& index, const Index& place) { out.store(index, self.load(place)); });
}

void reverseGather(Pullback& back) {
  const View target = back.target(0)->atLeast1d();
  forEachNamedPlace(back.call, target,
                    [&](const Index& index, const Index& place) { target.add(place, back.gradient.load(index)); });
}

void emitScatter(Call& call, bool accumulates) {
  if (call.has("reduce")) throw Refusal("kernels do not take 'reduce' here");
  const View out = call.updatedSelf().atLeast1d();
  if (accumulates && out.rank() > 1) requireFullPrecisionSums(out);
  const View source = call.has("src") ? call.view("src") : View::of(call.scalar("value", out.dtype));
  forEachNamedPlace(call, out, [&](const Index& index, const Index& place) {
    accumulates ? out.add(place, source.load(index)) : out.store(place, source.load(index));
  });
}

void reverseScatter(Pullback& back, bool accumulates) {
  const View gradient = back.gradient.atLeast1d();
  if (const auto source = back.target("src")) {
    forEachNamedPlace(back.call, gradient,
                      [&](const Index& index, const Index& place) { source->add(index, gradient.load(place)); });
  }
  if (!accumulates)
    forEachNamedPlace(back.call, gradient,
                      [&](const Index&, const Index& place) { gradient.store(place, back.code().index(0)); });
  back.passOn();
}

void emitOneHot(Call& call) {
  const View out = call.result();
  const View labels = call.view(0).unsqueeze(out.rank() - 1);
  call.code().compute(out, kPlain, [&](const Index& index) {
    return call.code().checkedIndex(labels.load(index), out.sizes.back(), false) == index.back();
  });
}

constexpr const char* kEmbedding = R"(
def embedding(table: Tensor, indices: Tensor, padding: int, scales_gradient: bool, is_sparse: bool):
    rows = table.index_select(0, indices.reshape(-1)).reshape(indices.size() + [table.size(1)])
    if not torch.is_grad_enabled():
        return rows
    if (scales_gradient or is_sparse) and table.requires_grad:
        prim.RaiseException("kernels only give it a plain, dense gradient")
    return rows if padding < 0 else torch.where(indices.unsqueeze(-1) == padding, rows.detach(), rows))";

}  // namespace

Rows indexingRows() {
  constexpr Guard kIndices{Guard::Index, "index indices"};
  constexpr uint32_t kWrite = kRearranges | kUpdates;
  return {
      {"index", kRearranges | kShapeFromData, emitIndex, reverseIndex, kIndices},
      {"index_put", kWrite, emitIndexPut, reverseIndexPut, kIndices},
      {"index_select", kRearranges, emitIndexSelect, reverseIndexSelect, kIndices},
      {"index_copy", kWrite | kSavesOperands, [](Call& call) { emitIndexUpdate(call, false); },
       [](Pullback& back) { reverseIndexUpdate(back, false); }, kIndices},
      {"index_add", kWrite | kSavesOperands, [](Call& call) { emitIndexUpdate(call, true); },
       [](Pullback& back) { reverseIndexUpdate(back, true); }, kIndices},
      {"index_fill", kWrite, emitIndexFill, reverseIndexFill, kIndices},
      {"gather", kRearranges | kSavesOperands, emitGather, reverseGather, kIndices},
      {"scatter", kUpdates | kKeepsDtype, [](Call& call) { emitScatter(call, false); },
       [](Pullback& back) { reverseScatter(back, false); }, kIndices},
      {"scatter_add", kWrite, [](Call& call) { emitScatter(call, true); },
       [](Pullback& back) { reverseScatter(back, true); }, kIndices},
      {"take",
       kRearranges | kSavesOperands,
       "def take(x: Tensor, index: Tensor): return x.reshape(-1)[index]",
       {},
       kIndices},
      {"embedding", kLinear, kEmbedding, {}, kIndices},
      {"one_hot", kNoGradient | kShapeFromData | kReadsSizing, emitOneHot, {}, {Guard::Index, "self"}},
      {"take_along_dim put", kRearranges | kSavesOperands, {}, {}, kIndices},
      {"scatter_reduce index_reduce embedding_bag", 0, {}, {}, kIndices},
      {"nonzero nonzero_numpy argwhere bincount", kShapeFromData | kNoGradient},
      {"masked_select _unique _unique2 unique_dim unique_consecutive unique_dim_consecutive _pack_padded_sequence",
       kShapeFromData | kKeepsDtype},
      {"_pad_packed_sequence", kShapeFromData | kKeepsDtype | kReadsSizing},
  };
}

}  // namespace cfopt::forms

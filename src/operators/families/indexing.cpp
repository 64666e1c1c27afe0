// Reads and writes at positions that the data gives. A position out of range fails the sample.

#include <torch/csrc/jit/runtime/custom_operator.h>

#include "operators/families/families.h"
#include "operators/run.h"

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

void addInto(Code& code, const View& target, const View& source) {
  code.compute(target, kPlain, [&](const Index& index) {
    const Expr old = target.load(index);
    return old + source.load(index);
  });
}

void emitIndex(Call& call) {
  const auto indices = call.raw("indices").toListRef();
  const View out = call.result();
  Selection(call.code(), call.view(0), indices).forEachPart(out, [&](const View& chosen, const View& part) {
    call.code().copy(part, chosen);
  });
}

void emitMaskedPut(Call& call) {
  const auto indices = call.raw("indices").toListRef();
  const at::Tensor& values = call.raw("values").toTensor();
  if (std::ranges::count_if(indices, &IValue::isTensor) != 1 || values.numel() != 1 || call.flag("accumulate")) {
    throw Refusal("the number of elements that it writes depends on the data; use torch.where");
  }
  const View out = call.updatedSelf();
  const auto given = std::ranges::find_if(indices, isMaskIndex);
  View mask = call.code().locate(given->toTensor());
  while (mask.rank() < out.rank() - (given - indices.begin())) mask = mask.unsqueeze(mask.rank());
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
    accumulates ? addInto(call.code(), chosen, part) : call.code().copy(chosen, part);
  });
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

void requireFullPrecisionSums(const View& out) {
  if (at::isReducedFloatingType(out.dtype)) throw Refusal("ATen rounds this differently from one size to another");
}

void emitIndexUpdate(Call& call, bool accumulates) {
  if (call.has("alpha") && call["alpha"].toScalar().toDouble() != 1) throw Refusal("kernels do not take 'alpha' here");
  const View out = call.updatedSelf();
  if (accumulates && out.rank() > 1) requireFullPrecisionSums(out);
  const View source = call.view("source").atLeast1d();
  forEachIndexedSlice(call, out, false, [&](const View& slice, int64_t dim, Expr place) {
    accumulates ? addInto(call.code(), slice, source.select(dim, place))
                : call.code().copy(slice, source.select(dim, place));
  });
}

void emitIndexFill(Call& call) {
  const View out = call.updatedSelf();
  const Expr value = call.scalar("value", out.dtype);
  forEachIndexedSlice(call, out, true, [&](const View& slice, int64_t, Expr) {
    call.code().compute(slice, kPlain, [&](const Index&) { return value; });
  });
}

/// `index`, with its entry for `dim` replaced by what `positions` holds there.
Index redirected(Code& code, Index index, const View& positions, int64_t dim, const View& indexed) {
  index[dim] = code.checkedIndex(positions.load(index), indexed.sizes[dim], false);
  return index;
}

void emitGather(Call& call) {
  const View out = call.result().atLeast1d();
  const View self = call.view(0).atLeast1d();
  const View positions = call.view("index").atLeast1d();
  const int64_t dim = call.dim(self.rank());
  call.code().compute(out, kPlain,
                      [&](const Index& i) { return self.load(redirected(call.code(), i, positions, dim, self)); });
}

void emitScatter(Call& call, bool accumulates) {
  if (call.has("reduce")) throw Refusal("kernels do not take 'reduce' here");
  const View out = call.updatedSelf().atLeast1d();
  if (accumulates && out.rank() > 1) requireFullPrecisionSums(out);
  const View positions = call.view("index").atLeast1d();
  const View source = call.has("src") ? call.view("src") : View::of(call.scalar("value", out.dtype));
  const int64_t dim = call.dim(out.rank());
  call.code().forEach(positions.sizes, kPlain, [&](const Index& index) {
    const Index place = redirected(call.code(), index, positions, dim, out);
    const Expr value = source.load(index);
    out.store(place, accumulates ? out.load(place) + value : value);
  });
}

void emitOneHot(Call& call) {
  const View out = call.result();
  const View labels = call.view(0).unsqueeze(out.rank() - 1);
  call.code().compute(out, kPlain, [&](const Index& index) {
    return call.code().checkedIndex(labels.load(index), out.sizes.back(), false) == index.back();
  });
}

void emitPositions(Call& call) {
  call.results()[0] = standInFor(call.node()->output());
  call.code().bind(call.results()[0].toTensor(), View::kPositions);
}

void emitStore(Call& call) {
  const View out = call.updatedSelf();
  const View values = call.view(2);
  View place = call.view(1);
  if (place.buffer != View::kPositions || !call.results()[0].toTensor().is_contiguous()) {
    return call.code().forEach(place.sizes, kPlain, [&](const Index& index) {
      out.store(out.unravel(place.load(index).to(Type::I32)), values.load(index));
    });
  }
  place = {out.buffer, out.dtype, place.sizes, place.strides, out.offset + place.offset};
  // An operator that reused the view has put them there already.
  const bool isStored = values.buffer == place.buffer && values.sizes == place.sizes &&
                        values.strides == place.strides && values.offset.value() == place.offset.value();
  if (!isStored) call.code().copy(place, values);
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

constexpr const char* kEmbedding = R"(
def embedding(table: Tensor, indices: Tensor, padding: int, scales_gradient: bool, is_sparse: bool):
    return table.index_select(0, indices.reshape(-1)).reshape(indices.size() + [table.size(1)]))";

}  // namespace

Rows indexingRows() {
  constexpr Guard kIndices{Guard::Index, "index indices"};
  return {
      {"index", kRearranges | kShapeFromData, emitIndex, kIndices},
      {"index_put", kRearranges, emitIndexPut, kIndices},
      {"index_select", kRearranges, emitIndexSelect, kIndices},
      {"index_copy", kRearranges | kSavesOperands, [](Call& call) { emitIndexUpdate(call, false); }, kIndices},
      {"index_add", kRearranges | kSavesOperands, [](Call& call) { emitIndexUpdate(call, true); }, kIndices},
      {"index_fill", kRearranges, emitIndexFill, kIndices},
      {"gather", kRearranges | kSavesOperands, emitGather, kIndices},
      {"scatter", 0, [](Call& call) { emitScatter(call, false); }, kIndices},
      {"scatter_add", kRearranges, [](Call& call) { emitScatter(call, true); }, kIndices},
      {"take", kRearranges | kSavesOperands, "def take(x: Tensor, index: Tensor): return x.reshape(-1)[index]",
       kIndices},
      {"embedding", kLinear, kEmbedding, kIndices},
      {"one_hot", kNoGradient | kShapeFromData, emitOneHot, {Guard::Index, "self"}},
      {"cf::positions", kNoGradient, emitPositions},
      {"cf::store", kRearranges, emitStore},
      {"take_along_dim put", kRearranges | kSavesOperands, {}, kIndices},
      {"scatter_reduce index_reduce embedding_bag", 0, {}, kIndices},
      {"nonzero nonzero_numpy argwhere bincount", kShapeFromData | kNoGradient},
      {"masked_select _unique _unique2 unique_dim unique_consecutive unique_dim_consecutive _pack_padded_sequence "
       "_pad_packed_sequence",
       kShapeFromData},
  };
}

}  // namespace cfopt::forms

#include "runtime/ragged.h"

#include <ATen/TensorOperators.h>

#include "cfopt/error.h"
#include "operators/run.h"
#include "specialise/bounded/values.h"

namespace cfopt {
namespace {

/// Its rows, or for a list of numbers those.
IValue listFrom(const IValue& model, const at::Tensor& rows, bool isBatched) {
  const bool holdsTensors = model.toList().elementType()->kind() == c10::TypeKind::TensorType;
  return withChildren(model, c10::fmap(rows.unbind(isBatched ? 1 : 0), [&](const at::Tensor& row) {
                        if (isBatched) return box(Batched{row.clone(), !holdsTensors});
                        return holdsTensors ? IValue(row.clone()) : IValue(row.item());
                      }));
}

at::Tensor lengthsOf(const IValue& length, const at::Tensor& batch) {
  if (!length.isInt()) return tensorOf(length)->to(batch.device());
  return at::full({batch.size(0)}, length.toInt(), batch.options().dtype(at::kLong));
}

/// With the lengths of that sample.
at::Tensor cutFor(const Bounded& batch, int64_t sample) {
  at::Tensor cut = *tensorOf(batch.padded);
  for (int64_t dim = 0; dim < std::ssize(batch.lengths); ++dim) {
    if (!batch.lengths[dim].isNone())
      cut = cut.narrow(dim + 1, 0, lengthsOf(batch.lengths[dim], cut)[sample].item<int64_t>());
  }
  return cut;
}

Ragged packed(const at::Tensor& padded, const at::Tensor& lengths, int64_t dim) {
  const at::Tensor isValid = at::arange(padded.size(dim + 1), lengths.options()) < lengths.unsqueeze(1);
  return {padded.movedim(dim + 1, 1).index({isValid}).movedim(0, dim).contiguous(),
          at::constant_pad_nd(lengths.cumsum(0), {1, 0}), dim};
}

IValue trimmed(const Bounded& batch, bool mayBeRagged) {
  const at::Tensor& padded = *tensorOf(batch.padded);
  if (padded.size(0) == 0)
    throw Error("the batch is empty, so the size of a result that follows the data cannot be told");
  std::vector<int64_t> varying, differing;
  int64_t other = 0;
  for (int64_t dim = 0; dim < std::ssize(batch.lengths); ++dim) {
    if (batch.lengths[dim].isNone()) continue;
    varying.push_back(dim);
    const at::Tensor lengths = lengthsOf(batch.lengths[dim], padded), differs = lengths != lengths[0];
    if (!differs.any().item<bool>()) continue;
    differing.push_back(dim);
    other = differs.to(at::kByte).argmax().item<int64_t>();
  }
  if (differing.size() > (mayBeRagged ? 1 : 0)) refuseToStack(cutFor(batch, 0)[0], other, cutFor(batch, other)[0]);
  if (!mayBeRagged || varying.empty()) return box(Batched{cutFor(batch, 0).clone(at::MemoryFormat::Contiguous)});
  const int64_t dim = differing.empty() ? varying[0] : differing[0];
  Bounded others = batch;
  others.lengths[dim] = IValue();
  return box(packed(cutFor(others, 0), lengthsOf(batch.lengths[dim], padded), dim));
}

IValue padded(const TypedGraph& typed, const IValue& model, const IValue& value) {
  if (const auto rows = Items::inList(model)) {
    if (rows->stacked.isNone()) return model;
    const Stack items = childrenOf(value);
    const bool isEmpty = items.empty() || !items[0].isTensor();  // Numbers have no gradient, so any stand for them.
    const IValue stacked =
        isEmpty ? IValue() : IValue(at::stack(c10::fmap(items, [](const IValue& x) { return x.toTensor(); })));
    return withChildren(model, {Items{padded(typed, rows->stacked, stacked)}.pack()});
  }
  const auto bounded = Bounded::in(model);
  const ResultLeaf* output = unbox<ResultLeaf>(bounded ? bounded->padded : model);
  if (output != nullptr && (bounded || value.isNone())) {
    const Value* held = typed.graph->outputs()[output->index];
    at::Tensor whole =
        at::zeros_like(standInFor(held), held->type()->expectRef<c10::TensorType>().device().value_or(at::kCPU));
    if (value.isTensor()) {
      std::vector<int64_t> margins;
      for (int64_t dim = whole.dim() - 1; dim >= 0; --dim)
        margins.insert(margins.end(), {0, whole.size(dim) - value.toTensor().size(dim)});
      whole = at::constant_pad_nd(value.toTensor(), margins);
    }
    return bounded ? Bounded{whole, Stack(bounded->lengths.size())}.pack() : IValue(whole);
  }
  if (!holdsBounded(model)) return value;
  Stack children = childrenOf(value);
  const Stack models = childrenOf(model);
  for (size_t i = 0; i < children.size(); ++i) children[i] = padded(typed, models[i], children[i]);
  return withChildren(value, std::move(children));
}

}  // namespace

IValue trimmedSample(const IValue& result) {
  return mapBounded(result, [](const IValue& value) -> IValue {
    if (const auto rows = Items::inList(value)) {
      return rows->stacked.isNone() ? withChildren(value, {})
                                    : listFrom(value, trimmedSample(rows->stacked).toTensor(), /*isBatched=*/false);
    }
    const Bounded bounded = *Bounded::in(value);
    at::Tensor cut = bounded.padded.toTensor();
    for (int64_t dim = 0; dim < cut.dim(); ++dim) {
      if (!bounded.lengths[dim].isNone()) cut = cut.narrow(dim, 0, bounded.lengths[dim].toInt());
    }
    return cut.clone();
  });
}

IValue trimmedBatch(const IValue& result, bool mayBeRagged) {
  return mapBounded(result, [&](const IValue& value) {
    const auto rows = Items::inList(value);
    if (!rows) return trimmed(*Bounded::in(value), mayBeRagged);
    if (rows->stacked.isNone()) return withChildren(value, {});
    return listFrom(value, *tensorOf(trimmedBatch(rows->stacked, false)), /*isBatched=*/true);
  });
}

std::optional<Ragged> raggedFrom(c10::ArrayRef<IValue> tensors) {
  if (!std::ranges::all_of(tensors, &IValue::isTensor)) return std::nullopt;
  const at::Tensor& first = tensors[0].toTensor();
  std::optional<int64_t> found;
  for (const IValue& each : tensors) {
    const at::Tensor& tensor = each.toTensor();
    if (tensor.dim() != first.dim() || tensor.dtype() != first.dtype()) return std::nullopt;
    for (int64_t dim = 0; dim < first.dim(); ++dim) {
      if (tensor.size(dim) != first.size(dim) && std::exchange(found, dim).value_or(dim) != dim) return std::nullopt;
    }
  }
  if (!found) return std::nullopt;
  std::vector<int64_t> offsets{0};
  for (const IValue& each : tensors) offsets.push_back(offsets.back() + each.toTensor().size(*found));
  const auto parts = c10::fmap(tensors, [](const IValue& each) { return each.toTensor(); });
  return Ragged{at::cat(parts, *found), at::tensor(offsets).to(first.device()), *found};
}

void refuseToStack(const IValue& first, int64_t sample, const IValue& other) {
  throw Error(c10::str("the results cannot be stacked: sample 0 gives ", describe(first), ", but sample ", sample,
                       " gives ", describe(other),
                       "; give every sample the same shape, dtype and length. With "
                       "ragged=True, a tensor may differ in the size of one dimension"));
}

Stack paddedLike(const TypedGraph& typed, const Stack& outputs) {
  Stack held;
  for (const IValue& output : outputs) held.push_back(padded(typed, typed.results[held.size()], output));
  return held;
}

}  // namespace cfopt

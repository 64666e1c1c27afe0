#include "runtime/batch.h"

#include "cfopt/error.h"
#include "runtime/ragged.h"

namespace cfopt {
namespace {

using LeafAction = c10::function_ref<IValue(const IValue&, std::optional<int64_t>)>;

/// Changes each leaf, given its dimension.
IValue mapWithDims(const IValue& tree, const BatchDims& dims, const char* option, LeafAction change) {
  if (!dims.elements) return mapLeaves(tree, [&](const IValue& leaf) { return change(leaf, dims.dim); });
  Stack children = isBranch(tree) ? childrenOf(tree) : Stack();
  if (!isBranch(tree) || children.size() != dims.elements->size()) {
    throw Error(c10::str(option, " has ", dims.elements->size(), " entries for ", describe(tree),
                         "; give one dimension, or one entry for each element"));
  }
  for (size_t i = 0; i < children.size(); ++i)
    children[i] = mapWithDims(children[i], (*dims.elements)[i], option, change);
  return withChildren(tree, std::move(children));
}

bool canStack(const IValue& a, const IValue& b) {
  if (a.isTensor() && b.isTensor())
    return a.toTensor().sizes() == b.toTensor().sizes() && a.toTensor().dtype() == b.toTensor().dtype();
  if (isNumber(a)) return a.tagKind() == b.tagKind();
  return isBranch(a) ? haveSameForm(a, b) : isSameLeaf(a, b);
}

at::Tensor asTensor(const IValue& leaf, c10::Device forNumber) {
  if (leaf.isTensor()) return leaf.toTensor();
  return at::scalar_tensor(leaf.toScalar(), at::dtype(leaf.toScalar().type()).device(forNumber));
}

/// If some are on a GPU, those on the CPU join them.
at::Tensor stackLeaves(c10::ArrayRef<IValue> leaves) {
  std::vector<at::Tensor> rows = c10::fmap(leaves, [](const IValue& leaf) { return asTensor(leaf, at::kCPU); });
  const auto elsewhere = std::ranges::find_if_not(rows, &at::Tensor::is_cpu);
  for (at::Tensor& row : rows) row = elsewhere != rows.end() && row.is_cpu() ? row.to(elsewhere->device()) : row;
  return at::stack(rows);
}

}  // namespace

BatchDims BatchDims::each(std::vector<BatchDims> elements) {
  BatchDims dims;
  dims.elements = std::move(elements);
  return dims;
}

int64_t markBatched(Stack& arguments, size_t positional, const BatchDims& dims, const c10::FunctionSchema& schema) {
  if (dims.elements && dims.elements->size() != positional) {
    throw Error(c10::str("in_dims has ", dims.elements->size(), " entries, but the call has ", positional,
                         " positional arguments; give one entry for each"));
  }
  std::optional<int64_t> samples;
  for (size_t i = 0; i < positional; ++i) {
    const std::string& name = schema.arguments()[i].name();
    const auto mark = [&](const IValue& leaf, std::optional<int64_t> dim) {
      if (!dim || !leaf.isTensor()) return leaf;
      const at::Tensor& tensor = leaf.toTensor();
      if (*dim < -tensor.dim() || *dim >= tensor.dim()) {
        throw Error(c10::str("in_dims names dimension ", *dim, " of '", name, "', which has ", tensor.dim(),
                             " dimensions; use None for a tensor that the samples share"));
      }
      if (samples.value_or(tensor.size(*dim)) != tensor.size(*dim)) {
        throw Error(c10::str("'", name, "' has ", tensor.size(*dim), " samples, but an earlier tensor has ", *samples,
                             "; check in_dims, and use None for a tensor that the samples share"));
      }
      samples = tensor.size(*dim);
      return box(Batched{*dim == 0 ? tensor : tensor.movedim(*dim, 0)});
    };
    const BatchDims& own = dims.elements ? (*dims.elements)[i] : dims;
    if (own.dim || own.elements) arguments[i] = mapWithDims(arguments[i], own, "in_dims", mark);
  }
  if (!samples)
    throw Error("no argument has a batch dimension; pass a tensor by position, with an in_dims that is not None");
  return *samples;
}

c10::Device deviceOfBatch(c10::ArrayRef<IValue> arguments) {
  c10::Device device = at::kCPU;
  for (const IValue& argument : arguments) {
    forEachLeaf(argument, [&](const IValue& leaf) {
      if (device.is_cpu() && isBatchedLeaf(leaf)) device = tensorOf(leaf)->device();
    });
  }
  return device;
}

Stack sampleOf(c10::ArrayRef<IValue> arguments, int64_t sample) {
  return mapLeavesOf(arguments, isBatchedLeaf, [&](const IValue& leaf) { return tensorOf(leaf)->select(0, sample); });
}

Stack samplesOf(c10::ArrayRef<IValue> arguments, int64_t first, int64_t count) {
  return mapLeavesOf(arguments, isBatchedLeaf,
                     [&](const IValue& leaf) { return box(Batched{tensorOf(leaf)->narrow(0, first, count)}); });
}

IValue stackResults(c10::ArrayRef<IValue> results, bool mayBeRagged) {
  const IValue& first = results.front();
  for (size_t sample = 1; sample < results.size(); ++sample) {
    if (canStack(first, results[sample])) continue;
    if (auto ragged = mayBeRagged ? raggedFrom(results) : std::nullopt) return box(std::move(*ragged));
    refuseToStack(first, static_cast<int64_t>(sample), results[sample]);
  }
  if (isBranch(first)) {
    const std::vector<Stack> rows = c10::fmap(results, childrenOf);
    Stack columns;
    for (size_t i = 0; i < rows[0].size(); ++i) {
      columns.push_back(stackResults(c10::fmap(rows, [&](const Stack& row) { return row[i]; }), mayBeRagged));
    }
    return withChildren(first, std::move(columns));
  }
  if (!first.isTensor() && !isNumber(first)) return first;
  return box(Batched{stackLeaves(results), isNumber(first)});
}

Batched repeated(const IValue& leaf, int64_t samples, c10::Device forNumber) {
  const at::Tensor one = asTensor(leaf, forNumber);
  at::DimVector sizes{samples};
  sizes.append(one.sizes().begin(), one.sizes().end());
  return {one.expand(sizes), !leaf.isTensor()};
}

IValue placeBatch(const IValue& result, const VmapOptions& options, int64_t samples, c10::Device forNumbers) {
  const BatchDims* dims = &options.outDims;
  while (dims->elements && dims->elements->size() == 1 && !isBranch(result)) dims = &dims->elements->front();
  return mapWithDims(result, *dims, "out_dims", [&](const IValue& leaf, std::optional<int64_t> dim) -> IValue {
    if (const Ragged* ragged = unbox<Ragged>(leaf)) {
      if (dim != 0) throw Error("out_dims must be 0 for a ragged result");
      return options.makeRagged(ragged->values, ragged->offsets, ragged->dim);
    }
    const Batched* batched = unbox<Batched>(leaf);
    if (batched == nullptr && !leaf.isTensor() && !isNumber(leaf)) return leaf;
    at::Tensor tensor = batched != nullptr
                            ? batched->samples
                            : repeated(leaf, samples, forNumbers).samples.clone(at::MemoryFormat::Contiguous);
    if (batched != nullptr && batched->isNumber && tensor.device() != forNumbers) tensor = tensor.to(forNumbers);
    if (!dim || *dim < -tensor.dim() || *dim >= tensor.dim()) {
      throw Error(c10::str("out_dims must be between ", -tensor.dim(), " and ", tensor.dim() - 1,
                           " for a result of shape ", tensor.sizes().slice(1)));
    }
    return *dim == 0 ? tensor : tensor.movedim(0, *dim);
  });
}

}  // namespace cfopt

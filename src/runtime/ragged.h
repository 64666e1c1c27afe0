// Results whose sizes follow the data.
#pragma once

#include "specialise/specialise.h"

namespace cfopt {

/// A boxed leaf: the results of a batch, which differ in size along `dim`, end to end along it.
struct Ragged {
  at::Tensor values;
  at::Tensor offsets;  // Where each sample starts, and where the last one ends.
  int64_t dim;
};

/// Cuts the padding off what a kernel gave for one sample.
IValue trimmedSample(const IValue& result);
/// The same for a batch. With `mayBeRagged`, a tensor with one size that follows the data is a Ragged. Throws Error if
/// any other differs between samples.
IValue trimmedBatch(const IValue& result, bool mayBeRagged);

/// Null unless the tensors differ in the size of just one dimension.
std::optional<Ragged> raggedFrom(c10::ArrayRef<IValue> tensors);

[[noreturn]] void refuseToStack(const IValue& first, int64_t sample, const IValue& other);

/// Pads the outputs of the original program, so that they have the leaves of the typed graph's results.
Stack paddedLike(const TypedGraph& typed, const Stack& outputs);

}  // namespace cfopt

// Between the caller's tensors, with their in_dims and out_dims, and Batched leaves.
#pragma once

#include "cfopt/vmap.h"
#include "specialise/signature.h"

namespace cfopt {

/// Makes Batched leaves of the tensors that `dims` names in the first `positional` arguments, and gives the number of
/// samples. Throws Error if they do not make a batch.
int64_t markBatched(Stack& arguments, size_t positional, const BatchDims& dims, const c10::FunctionSchema& schema);

/// Where the samples' Python numbers become tensors: the first GPU that holds samples, or else the CPU.
c10::Device deviceOfBatch(c10::ArrayRef<IValue> arguments);

/// One sample's arguments, as views.
Stack sampleOf(c10::ArrayRef<IValue> arguments, int64_t sample);
/// A smaller batch, as views.
Stack samplesOf(c10::ArrayRef<IValue> arguments, int64_t first, int64_t count);

/// The samples' results as one, with Batched leaves. Throws Error if they differ in shape, dtype or length, unless
/// `mayBeRagged` and a Ragged can hold them.
IValue stackResults(c10::ArrayRef<IValue> results, bool mayBeRagged = false);

/// A shared tensor or number, once for each sample. A tensor is not copied.
Batched repeated(const IValue& leaf, int64_t samples, c10::Device forNumber = at::kCPU);

/// The result for the caller: each tensor and number is a tensor, with the samples along its dimension in `outDims`.
IValue placeBatch(const IValue& result, const VmapOptions& options, int64_t samples, c10::Device forNumbers);

}  // namespace cfopt

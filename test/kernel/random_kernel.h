#pragma once

#include <functional>

#include "batch.h"

namespace cfopt::testing {

/// A kernel that ends, and whose every result is specified to the bit. It is not built through kernel::Builder.
kernel::Kernel randomKernel(uint64_t seed);

/// Mostly small numbers, with some extreme ones.
Batch randomBatch(const kernel::Kernel& kernel, int64_t samples, uint64_t seed);

/// Expects `run` to agree with the interpreter on `count` random kernels. CFOPT_FUZZ=FIRST:COUNT chooses others.
using Runner = std::function<std::optional<int64_t>(const kernel::Kernel&, Batch&, uint64_t seed)>;
void expectAgreementOnRandomKernels(int count, const Runner& run);

}  // namespace cfopt::testing

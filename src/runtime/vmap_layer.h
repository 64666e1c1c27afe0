#pragma once

#include "cfopt/vmap.h"
#include "specialise/signature.h"

namespace cfopt {

/// Runs `function` under one level of torch.vmap, so that ATen operators go through functorch's batching rules. It gets
/// each Batched leaf as a wrapped tensor, and what it gives that differs by sample comes back Batched.
Stack runUnderVmap(c10::ArrayRef<IValue> arguments, int64_t samples, Randomness randomness,
                   c10::function_ref<Stack(Stack)> function);

}  // namespace cfopt

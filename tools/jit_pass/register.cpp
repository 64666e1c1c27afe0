// Loading this library, by torch.ops.load_library or dlopen, turns the JIT pass on for the rest of the process.
#include "cfopt/jit_pass.h"

// Never destroyed, since libtorch's list of passes may be gone by then.
[[maybe_unused]] static const auto* const registered = new cfopt::JitPass();

// A GPU's operators do not raise where a kernel's check fails: a division by zero gives some number, and a bad index
// ends the CUDA context. So such a sample runs on the CPU before it may run there.
#pragma once

#include "support/tree.h"

namespace cfopt {

/// Runs `graph` on copies of one sample's arguments. If an operator raises, so does this, and the arguments get what
/// was written before. A `raise` statement is left to the real run. It does nothing if all tensors are on the CPU.
void rehearseOnCpu(Graph& graph, const std::string& name, const Stack& arguments);

}  // namespace cfopt

// What becomes of a Python value that was read from a tensor.
#pragma once

#include "lint/facts.h"

namespace cfopt::linter {

/// Whether the value has a use other than deciding branches and loops or filling in an error's message.
bool outlivesConditions(const Value* value);

/// Whether torch.export records the value as a symbol, and no use of it asks for the number itself.
bool exportKeepsSymbol(const Value* value);

}  // namespace cfopt::linter

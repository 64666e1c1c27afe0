#pragma once

#include "specialise/program.h"

namespace cfopt {

/// The program's typed graph for PyTorch, as a body for its function: it takes the same arguments, raises unless they
/// and the module's state are like these, and reads them out of their containers. With `takesAnyNumbers`, the Python
/// numbers among the arguments may differ. A lowered program selects between absent values too, so
/// with `isLowered` they become zeros. Throws Refusal.
GraphPtr typedBody(const Program& program, Stack arguments, bool takesAnyNumbers, bool isLowered = false);

}  // namespace cfopt

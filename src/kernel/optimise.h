#pragma once

#include "kernel/ir.h"

namespace cfopt::kernel {

/// The passes that suit every target. Results keep their bits, unless `fastmath`. Private buffers may go; the others
/// keep their order. The back ends call this themselves. `keepsElementLoops` is for one that runs their trips as lanes.
Kernel optimise(Kernel kernel, bool fastmath = false, bool keepsElementLoops = false);

}  // namespace cfopt::kernel

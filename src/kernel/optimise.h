#pragma once

#include "kernel/ir.h"

namespace cfopt::kernel {

/// The passes that suit every target. Results keep their bits, unless `fastmath`. Private buffers may go; the others
/// keep their order. The back ends call this themselves.
Kernel optimise(Kernel kernel, bool fastmath = false);

}  // namespace cfopt::kernel

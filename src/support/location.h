#pragma once

#include "cfopt/location.h"
#include "support/jit.h"

namespace cfopt {

/// The user's line that `node` came from, through saving, loading and inlining.
Location locate(const Node* node);

}  // namespace cfopt

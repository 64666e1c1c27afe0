#pragma once

#include "cfopt/location.h"
#include "support/jit.h"

namespace cfopt {

/// The user's line that `node` came from, through saving, loading and inlining.
Location locate(const Node* node);

/// The same, but empty for a node that TorchScript made up, such as the If on the flag of a `break`.
Location locateExactly(const Node* node);

/// The line of the innermost call that inlining brought the node in by; empty if there is none.
Location locateCall(const Node* node);

}  // namespace cfopt

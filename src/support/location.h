#pragma once

#include "cfopt/location.h"
#include "support/jit.h"

namespace cfopt {

/// The user's line that `node` came from, through saving, loading and inlining, or else the nearest one. A graph with
/// no such line gives that of its saved code, or else only a name.
Location locate(const Node* node);

/// `node`, or the nearest one, whose own range is a line of the user's. Null if the graph has none.
const Node* locatedNode(const Node* node);

/// As `locate`, but empty for a node that TorchScript made up, such as the If on the flag of a `break`.
Location locateExactly(const Node* node);

/// The line of the innermost call that inlining brought the node in by; empty if there is none.
Location locateCall(const Node* node);

/// The node's own range and those of the calls that brought it in, as they are in the source that was first compiled.
std::vector<torch::jit::SourceRange> originalRanges(const Node* node);

}  // namespace cfopt

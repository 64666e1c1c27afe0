// A call as one node of autograd. It keeps the arguments, and nothing else of the forward pass.
#pragma once

#include <variant>

#include "runtime/rerun.h"

namespace cfopt {

/// A gradient for each leaf of the arguments, or else why it cannot give them.
using FirstOrder = std::function<std::variant<Tensors, const char*>(const GradientRequest&)>;

/// `forward` writes to no argument, and gives tensors that require gradients where they have any. This makes the
/// writes, and gives the outputs. Of `request`, only what a forward pass knows is read. As in eager mode, a later write
/// to one of `savedLeaves` is an error.
Stack recordCall(GradientRequest request, const std::vector<size_t>& savedLeaves,
                 c10::function_ref<Stack(const Stack&)> forward, FirstOrder backward,
                 std::shared_ptr<const Rerun> rerun);

/// The same, for a `forward` that autograd can follow itself, on some rows of the batch at a time.
Stack recordSteps(GradientRequest request, const std::vector<size_t>& savedLeaves,
                  c10::function_ref<Stack(const Stack&)> forward, std::shared_ptr<const Rerun> rerun);

}  // namespace cfopt

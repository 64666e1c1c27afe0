// A call as one node of autograd, which keeps the arguments.
#pragma once

#include <variant>

#include "runtime/rerun.h"

namespace cfopt {

/// A gradient for each leaf of the arguments, or else why it cannot give them.
using FirstOrder = std::function<std::variant<Tensors, const char*>(const GradientRequest&)>;

/// An input of up to this size is copied even if a write to it is an error, since one through `.data` is not seen.
inline constexpr int64_t kMaxCheaplyCopied = 1 << 16;

/// The leaves that eager mode would save, so that a later write to one is an error. The others are copied. None at all
/// if nothing can write to the leaves.
using SavedLeaves = std::optional<std::vector<size_t>>;

/// `forward` writes to no argument, and gives tensors that require gradients where they have any. This makes the
/// writes, and gives the outputs. Of `request`, only what a forward pass knows is read.
Stack recordCall(GradientRequest request, const SavedLeaves& savedLeaves,
                 c10::function_ref<Stack(const Stack&)> forward, FirstOrder backward,
                 std::shared_ptr<const Rerun> rerun);

/// The same, for a `forward` that autograd can follow itself, on some rows of the batch at a time.
Stack recordSteps(GradientRequest request, const SavedLeaves& savedLeaves,
                  c10::function_ref<Stack(const Stack&)> forward, std::shared_ptr<const Rerun> rerun);

/// A backward pass inside the node's leaves Python's error set on its thread, besides throwing it. On autograd's thread
/// for a GPU nothing else would clear that, and the next backward pass would fail.
void setErrorClearer(void (*clear)());

}  // namespace cfopt

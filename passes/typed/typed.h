// The passes over a typed graph, each in the file of its name. In a typed graph:
//
// - Every value is an int, a float, a bool, or a tensor with a dtype, a device, sizes and strides. Constants and the
//   objects that quantized operators take are the exceptions. A list exists only where an operator takes or gives it.
// - Nothing is written in place, and so no alias can be told from a copy.
// - Every operator has a source line.
//
// Between specialising and removeWrites, and for PyTorch, it still has writes and absent values.
#pragma once

#include "support/jit.h"

namespace cfopt {

/// Removes each cf::stands_for. Throws Refusal if the program could tell the copy from what it stands for.
void settleCopies(Graph& graph);

/// Gives the inputs that were written. What they end up holding is added to the outputs. Throws Refusal.
std::vector<size_t> removeWrites(Graph& graph);

/// Throws Refusal unless autograd, run on the graph, would give the gradients that it gives in the original. The writes
/// have been removed, and `written` is what that gave.
void requireRecordable(const Graph& graph, const std::vector<bool>& isTrained, const std::vector<size_t>& written);

/// Adds a bool output for each output that has a history on some paths only, which tells whether it has. Gives the
/// positions of those outputs, in that order.
std::vector<size_t> flagHistories(Graph& graph, const std::vector<bool>& isTrained);

/// Lets a loop keep what a variable holds at a `break` in that variable. The writes have been removed.
void mergeExits(Graph& graph);

/// Gives zeros to a path that has no value for a tensor, on the device of `neighbour` if one is given.
void fillAbsent(Graph& graph, Value* neighbour = nullptr);

/// Removes what is unused and cannot fail.
void removeUnused(Graph& graph);

/// Throws std::logic_error, naming the node, if the graph breaks the rule above.
void verifyTyped(Graph& graph, bool keepsWrites = false);

}  // namespace cfopt

// The backward of a custom autograd.Function is Python, which only the Python package can turn into a graph.
#pragma once

#include "support/tree.h"

namespace cfopt {

struct CustomBackward {
  /// Normalised. It gives one tuple of tensors.
  GraphPtr graph;
  /// For each input of the graph, its position among the gradients of the results and the saved tensors.
  std::vector<size_t> operands;
  /// For each of the function's inputs, which of the graph's results is its gradient, if any is.
  std::vector<std::optional<size_t>> gradients;
  /// Whether all that the backward has read from outside is unchanged.
  std::function<bool()> isCurrent;
};

/// Takes the arguments of a cf::custom_backward, with stand-ins on the device of the call. Throws Refusal.
using BackwardCapturer = CustomBackward (*)(const Stack& arguments);
void setBackwardCapturer(BackwardCapturer capturer);

}  // namespace cfopt

// Along which values of a typed graph a gradient may pass.
#pragma once

#include <unordered_set>

#include "support/jit.h"

namespace cfopt {

/// The operator that gives `value`, be it alone or in a list.
const Node* makerOf(const Value* value);

/// The tensors to which an operator passes the gradient of its `result`.
std::vector<const Value*> gradientSources(const Value* result);

/// The *active* values: those that depend, as autograd sees it, on an input that `isTrained` marks.
using ActiveValues = std::unordered_set<const Value*>;
ActiveValues findActive(const Graph& graph, const std::vector<bool>& isTrained);

}  // namespace cfopt

// Why a data-dependent If or Loop cannot be lowered faithfully.
#pragma once

#include "analysis/dependence.h"
#include "cfopt/lower.h"

namespace cfopt {

/// Each If, Loop and select by data that must stay, with the reason. For export, one that only gives or changes a list
/// has none, since the tracer follows it as it is.
using Refusals = std::unordered_map<const Node*, std::optional<Remark>>;
Refusals findRefusals(Graph& graph, const Aliases& aliases, const Dependence& dependence, bool forExport);

inline std::string nounOf(const Node* controlFlow) {
  return controlFlow->kind() == prim::If ? "branch" : "loop";
}

}  // namespace cfopt

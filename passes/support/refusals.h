// Why a data-dependent If or Loop cannot be lowered faithfully.
#pragma once

#include "analysis/dependence.h"
#include "cfopt/lower.h"

namespace cfopt {

/// Each If, Loop and select by data that must stay, with the reason.
using Refusals = std::unordered_map<const Node*, Remark>;
Refusals findRefusals(Graph& graph, const Aliases& aliases, const Dependence& dependence);

/// Whether the If or Loop gives a list or changes one. Export's tracer follows such a node as it is.
bool handlesList(const Node* controlFlow, const Aliases& aliases);

inline std::string nounOf(const Node* controlFlow) {
  return controlFlow->kind() == prim::If ? "branch" : "loop";
}

}  // namespace cfopt

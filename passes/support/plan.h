// Decides what is lowered before anything is rewritten, and why the rest is not.
#pragma once

#include "analysis/dependence.h"
#include "passes/passes.h"

namespace cfopt {

struct LoweringPlan {
  ValueSet numbers;                     // Python numbers that become 0-d tensors.
  std::unordered_set<Node*> rewritten;  // Operators that then make or take them as tensors.
  std::unordered_set<Node*> lowered;    // Ifs and Loops whose conditions are among them.
  std::vector<Remark> remarks;
};

LoweringPlan planLowering(Graph& graph, const PassContext& context);

}  // namespace cfopt

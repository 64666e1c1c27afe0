#include "passes/normalise.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/inliner.h>

namespace cfopt {

GraphPtr normalisedGraph(torch::jit::Function& function) {
  function.ensure_defined();
  GraphPtr graph = torch::jit::toGraphFunction(function).graph()->copy();
  torch::jit::Inline(*graph);
  return graph;
}

}  // namespace cfopt

// Inlines calls to functions, methods and submodules, so that a mask can reach all the code under a branch.
//
// libtorch's inliner uses an optimised, cached copy of each callee, which may be stale and has no limit on size.
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/inliner.h>

#include "analysis/operators.h"
#include "cfopt/error.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/support/cleanup.h"
#include "support/limits.h"
#include "support/location.h"

namespace cfopt {
namespace {

torch::jit::GraphFunction* calleeOf(Node* node) {
  const bool isCall = node->kind() == prim::CallFunction || node->kind() == prim::CallMethod;
  return isCall ? torch::jit::tryToGraphFunction(node) : nullptr;
}

/// Measures the inlined graph before it is built, visiting each function once.
class InlinedSize {
 public:
  struct Size {
    size_t nodes = 0;
    size_t nesting = 0;
  };

  Size measure(Block* block, size_t depth = 0) {
    Size size;
    for (Node* node : block->nodes()) {
      const auto add = [&](Size part, size_t levels) {
        size.nodes += part.nodes;
        size.nesting = std::max(size.nesting, part.nesting + levels);
      };
      if (depth > 2 * limits::kNesting) refuse(node, "nests calls, branches and loops", 2 * limits::kNesting, "deep");
      ++size.nodes;
      for (Block* inner : node->blocks()) add(measure(inner, depth + 1), 1);
      if (torch::jit::GraphFunction* callee = calleeOf(node)) {
        if (!known_.contains(callee)) known_.emplace(callee, measure(graphOf(*callee).block(), depth + 1));
        add(known_.at(callee), 0);
      }
      if (size.nesting > limits::kNesting) refuse(node, "nests branches and loops", limits::kNesting, "deep");
      if (size.nodes > limits::kGraphNodes) refuse(node, "inlines to", limits::kGraphNodes, "operations");
    }
    return size;
  }

 private:
  [[noreturn]] static void refuse(const Node* node, const std::string& what, size_t limit, const std::string& unit) {
    throw Error(locate(node).str() + ": the model " + what + " more than " + std::to_string(limit) + " " + unit +
                ", which is past cf-opt's limit; use a loop for repeated code, or work on its submodules one by one");
  }

  std::unordered_map<const torch::jit::Function*, Size> known_;
};

void inlineCallsIn(Block* block) {
  for (Node* node = block->param_node()->next(); node != block->return_node();) {
    torch::jit::GraphFunction* callee = calleeOf(node);
    if (callee == nullptr) {
      for (Block* inner : node->blocks()) inlineCallsIn(inner);
      node = node->next();
      continue;
    }
    Node* previous = node->prev();
    if (node->kind() == prim::CallFunction) node->removeInput(0);
    torch::jit::inlineCallTo(node, callee, &graphOf(*callee));
    node = previous->next();
  }
}

}  // namespace

void inlineCalls(const GraphPtr& graph, PassContext& context) {
  InlinedSize().measure(graph->block());
  inlineCallsIn(graph->block());
  // Even a read that turns out to be dead code stops vmap in the original.
  context.changed |= std::ranges::any_of(allNodes(graph->block()), readsTensorElements);
  removeDeadCode(*graph);
}

void inlineAllCalls(Graph& graph) {
  PassContext context;
  inlineCalls(graph.shared_from_this(), context);
}

}  // namespace cfopt

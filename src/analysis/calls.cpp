#include "analysis/calls.h"

#include <torch/csrc/jit/passes/inliner.h>

#include "analysis/effects.h"
#include "cfopt/error.h"
#include "support/limits.h"
#include "support/location.h"

namespace cfopt {
namespace {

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
      for (Block* inner : node->blocks()) add(measure(inner, depth + 1), keepsOriginal(node) ? 0 : 1);
      if (torch::jit::GraphFunction* callee = calleeOf(node)) {
        callee->ensure_defined();
        if (!known_.contains(callee)) known_.emplace(callee, measure(callee->graph()->block(), depth + 1));
        // The few levels in a helper do not count, so that a lowered model is within the limit if its original is.
        add({known_.at(callee).nodes, isHelperCall(node) ? 0 : known_.at(callee).nesting}, 0);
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

}  // namespace

torch::jit::GraphFunction* calleeOf(Node* node) {
  const bool isCall = node->kind() == prim::CallFunction || node->kind() == prim::CallMethod;
  return isCall ? torch::jit::tryToGraphFunction(node) : nullptr;
}

void requireWithinLimits(Graph& graph) {
  InlinedSize().measure(graph.block());
}

}  // namespace cfopt

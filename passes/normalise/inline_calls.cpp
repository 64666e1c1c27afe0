// Inlines calls to functions, methods and submodules, so that a mask can reach all the code under a branch.
//
// libtorch's inliner uses an optimised, cached copy of each callee, which may be stale and has no limit on size.
#include "analysis/calls.h"
#include "operators/operators.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/support/cleanup.h"
#include "support/per_process.h"

namespace cfopt {
namespace {

/// The plain interpreter runs each function by itself, so it makes a draw whose result only the caller ignores.
class Callees {
 public:
  Graph* graphFor(torch::jit::Function& callee) {
    GraphPtr& graph = graphs_[&callee];
    if (graph == nullptr) {
      graph = graphOf(callee).copy();
      dropDrawsAsExecutorWould(*graph);
    }
    return graph.get();
  }

 private:
  std::unordered_map<const torch::jit::Function*, GraphPtr> graphs_;
};

/// An inlined node points to its callee, whose name a traceback reads when the callee may be long gone.
torch::jit::GraphFunction* namesakeOf(const torch::jit::Function& callee) {
  struct Namesakes {
    std::mutex mutex;
    std::unordered_map<std::string, torch::jit::GraphFunction> byName;
  };
  auto& [mutex, byName] = perProcess<Namesakes>();
  const std::lock_guard lock(mutex);
  return &byName.try_emplace(callee.name(), callee.name(), std::make_shared<Graph>(), nullptr).first->second;
}

void inlineCallsIn(Block* block, Callees& callees) {
  for (Node* node = block->param_node()->next(); node != block->return_node();) {
    torch::jit::GraphFunction* callee = calleeOf(node);
    if (callee == nullptr) {
      for (Block* inner : node->blocks()) inlineCallsIn(inner, callees);
      node = node->next();
      continue;
    }
    Node* previous = node->prev();
    if (node->kind() == prim::CallFunction) node->removeInput(0);
    torch::jit::inlineCallTo(node, namesakeOf(*callee), callees.graphFor(*callee));
    node = previous->next();
  }
}

}  // namespace

void inlineCalls(const GraphPtr& graph, PassContext& context) {
  requireWithinLimits(*graph);
  dropDrawsAsExecutorWould(*graph);
  Callees callees;
  inlineCallsIn(graph->block(), callees);
  // Even a read that turns out to be dead code stops vmap in the original.
  context.changed |= std::ranges::any_of(allNodes(graph->block()), readsTensorElements);
  removeDeadCode(*graph);
}

void inlineAllCalls(Graph& graph) {
  PassContext context;
  inlineCalls(graph.shared_from_this(), context);
}

}  // namespace cfopt

// Inlines calls to functions, methods and submodules, so that a mask can reach all the code under a branch.
// Of a function that was lowered before, it takes the original: see attachOriginal.
//
// libtorch's inliner uses an optimised, cached copy of each callee, which may be stale and has no limit on size.
#include "analysis/calls.h"
#include "analysis/effects.h"
#include "operators/operators.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"
#include "support/per_process.h"

namespace cfopt {
namespace {

using Callees = std::unordered_map<const torch::jit::Function*, GraphPtr>;

/// The plain interpreter runs each function by itself, so it makes a draw whose result only the caller ignores.
void prepareFunction(Graph& graph, PassContext& context) {
  if (const auto mark = std::find_if(graph.nodes().begin(), graph.nodes().end(), keepsOriginal);
      mark != graph.nodes().end()) {
    Node* last = mark->prev();
    if (context.takesOriginals) {
      last = mark->blocks()[0]->return_node()->prev();
      moveNodes(mark->blocks()[0], *mark);
      graph.block()->replaceOutput(0, last->output());
    }
    for (Node* end = context.takesOriginals ? graph.return_node() : mark->next(); end->prev() != last;)
      end->prev()->destroy();
    context.changed = true;
  }
  if (context.dropsDraws) dropDrawsAsExecutorWould(graph);
}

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

/// libtorch's inliner gives no call stack to a node without results, nor to those inside it.
void addFrame(Node* node, const torch::jit::InlinedCallStackPtr& frame) {
  if (!node->callstack()) node->setCallStack(frame);
  for (Node* inner : innerNodes(node)) inner->setCallStack(inner->callstack().value_or(frame));
}

void inlineCallsIn(Block* block, Callees& callees, PassContext& context) {
  for (Node* node = block->param_node()->next(); node != block->return_node();) {
    torch::jit::GraphFunction* callee = calleeOf(node);
    if (callee == nullptr) {
      for (Block* inner : node->blocks()) inlineCallsIn(inner, callees, context);
      node = node->next();
      continue;
    }
    Node *previous = node->prev(), *next = node->next();
    GraphPtr& body = callees[callee];
    if (body == nullptr) prepareFunction(*(body = graphOf(*callee).copy()), context);
    // An inlined node remembers one call, which for a helper's helper must be the user's line.
    for (Node* inner : isHelperCall(node) ? allNodes(body->block()) : std::vector<Node*>()) {
      if (isHelperCall(inner)) inner->setSourceRange(node->sourceRange());
    }
    std::string name = callee->name();
    const auto frame =
        c10::make_intrusive<torch::jit::InlinedCallStack>(namesakeOf(*callee), node->sourceRange(), std::nullopt, name);
    if (node->kind() == prim::CallFunction) node->removeInput(0);
    torch::jit::inlineCallTo(node, namesakeOf(*callee), body.get());
    for (Node* added = previous->next(); added != next; added = added->next()) addFrame(added, frame);
    node = previous->next();
  }
}

}  // namespace

void inlineCalls(const GraphPtr& graph, PassContext& context) {
  requireWithinLimits(*graph);
  prepareFunction(*graph, context);
  Callees callees;
  inlineCallsIn(graph->block(), callees, context);
  // Even a read that turns out to be dead code stops vmap in the original.
  context.changed |= std::ranges::any_of(allNodes(graph->block()), readsTensorElements);
  removeDeadCode(*graph);
}

void inlineAllCalls(Graph& graph, bool dropsDraws) {
  PassContext context{.takesOriginals = false, .dropsDraws = dropsDraws};
  inlineCalls(graph.shared_from_this(), context);
}

}  // namespace cfopt

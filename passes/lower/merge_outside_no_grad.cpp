// Moves a `with torch.no_grad()` from around a data-dependent branch or loop into its blocks.
//
//   with torch.no_grad():          ->    if c:
//       if c: y = f(y)                       with torch.no_grad(): y = f(y)
//
// A sample that skips the assignment keeps the gradient of y. So the select that merges y must be recorded.
#include "analysis/dependence.h"
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

class NoGradSplitter {
 public:
  explicit NoGradSplitter(Graph& graph) {
    const Dependence dependence(graph, Aliases(graph), /*forTracer=*/true);
    const auto mergesTensor = [](const Value* result) { return holdsTensors(result->type()); };
    for (Node* node : allNodes(graph.block())) {
      if (!dependence.controlFollows(node) || std::ranges::none_of(node->outputs(), mergesTensor)) continue;
      while (node != nullptr && holdsMerge_.insert(node).second) node = node->owningBlock()->owningNode();
    }
  }

  void visit(Block* block) {
    std::vector<Value*> open;  // The contexts that have been entered, as the rewritten graph names them.
    for (Node* node : std::vector<Node*>(block->nodes().begin(), block->nodes().end())) {
      if (effectOf(node) == Effect::GradMode && node->kind() == prim::Enter) {
        open.push_back(node->input());
      } else if (effectOf(node) == Effect::GradMode && node->kind() == prim::Exit && !open.empty()) {
        node->replaceInput(0, open.back());
        open.pop_back();
      } else if (holdsMerge_.contains(node)) {
        if (!open.empty()) split(node, open);
        for (Block* inner : node->blocks()) visit(inner);
      }
    }
  }

 private:
  static Value* enter(const Emitter& emit, const Value* like) {
    Value* context = emit.insert(emit.graph().createObject(like->type()->expect<c10::ClassType>()))->output();
    emit.insert(emit.graph().create(prim::Enter, {context}))->output()->setType(c10::NoneType::get());
    return context;
  }

  static void leave(const Emitter& emit, Value* context) { emit.insert(emit.graph().create(prim::Exit, {context})); }

  static void split(Node* node, std::vector<Value*>& open) {
    for (Value* context : open | std::views::reverse) leave(Emitter::before(node), context);
    for (Block* inner : node->blocks()) {
      if (inner->nodes().begin() == inner->nodes().end()) continue;
      Value* context = enter(Emitter::atStart(inner, node), open[0]);
      leave(Emitter::atEnd(inner, node), context);
    }
    const Emitter after = Emitter::after(node);
    for (Value*& context : open) context = enter(after, context);
  }

  std::unordered_set<const Node*> holdsMerge_;  // It merges tensors by data, or something inside it does.
};

}  // namespace

void mergeOutsideNoGrad(const GraphPtr& graph, PassContext& /*context*/) {
  const auto enters = [](const Node* node) { return node->kind() == prim::Enter; };
  if (std::ranges::any_of(allNodes(graph->block()), enters)) NoGradSplitter(*graph).visit(graph->block());
}

}  // namespace cfopt

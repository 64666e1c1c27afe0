// `x[int(i)]` is a view, but its lowered form is a copy. Where the memory can change, each use reads the row again,
// and each write stores it back.
//
//   row = x[k]                     t = x[k].clone(); t[0].add_(1); x[k].copy_(t)
//   row[0].add_(1)          ->     x.mul_(2)
//   x.mul_(2); use(row)            use(x[k])
//
// lift-numbers then turns `x[k].copy_(t)` into a store of that row alone.
#include "analysis/dependence.h"
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/emitter.h"
#include "passes/support/views.h"

namespace cfopt {
namespace {

/// Views in the order that they are taken; the first picks a row by data.
using ViewChain = std::vector<Node*>;

void rereadFor(Node* user, Value* view, const ViewChain& chain, const Dependence& dependence) {
  const std::vector<Value*> written = writtenBy(user);
  const bool writes = std::ranges::find(written, view) != written.end();
  if (writes && has(user, kChangesLayout)) return;
  const Emitter before = Emitter::before(user);
  std::vector<std::pair<Node*, Value*>> rows;
  Value* current = chain[0]->input(0);
  for (Node* step : chain) {
    Node* copy = before.clone(step, {{step->input(0), current}});
    current = copy->output();
    if (!writes || step->kind() != aten::select || !dependence.follows(step->input(2))) continue;
    current = before.op(aten::clone, {current});
    rows.emplace_back(copy, current);
  }
  user->replaceInputWith(view, current);
  const Emitter after = Emitter::after(user);
  for (const auto& [select, row] : rows | std::views::reverse)
    after.op(aten::copy_, {after.clone(select, {})->output(), row});
}

}  // namespace

void rereadDataViews(const GraphPtr& graph, PassContext& context) {
  const Aliases aliases(*graph);
  const Dependence dependence(*graph, aliases, context.tracing());
  std::unordered_map<Value*, ViewChain> chains;
  for (Node* node : allNodes(graph->block())) {
    if (isPlainView(node, aliases)) {
      const auto parent = chains.find(node->input(0));
      const bool picksByData = node->kind() == aten::select && dependence.follows(node->input(2));
      if (parent == chains.end() && !(picksByData && aliases.mayChange(node->input(0)))) continue;
      ViewChain chain = parent == chains.end() ? ViewChain() : parent->second;
      chain.push_back(node);
      chains.emplace(node->output(), std::move(chain));
    }
  }
  for (Node* node : allNodes(graph->block())) {
    if (node->outputs().size() != 1 || !chains.contains(node->output())) continue;
    Value* view = node->output();
    for (const torch::jit::Use& use : torch::jit::use_list(view->uses())) {
      const bool extendsChain =
          use.offset == 0 && use.user->outputs().size() == 1 && chains.contains(use.user->output());
      if (!extendsChain && use.user->input(use.offset) == view) rereadFor(use.user, view, chains.at(view), dependence);
    }
  }
}

}  // namespace cfopt

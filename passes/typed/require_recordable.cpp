// A write through `detach()` or under no_grad changes a tensor's elements and leaves its history. A typed graph says so
// with an unrecorded cf::store, and cannot say more:
//
//   d = x.detach(); d.mul_(w)      # d now has a history of its own, but is taken again from x.
//   x.data.mul_(2)                 # The backward pass of an earlier operator sees the new elements.
#include "analysis/gradient_flow.h"
#include "passes/typed/typed.h"
#include "support/refusal.h"
#include "support/symbols.h"

namespace cfopt {

void requireRecordable(const Graph& graph, const std::vector<bool>& isTrained, const std::vector<size_t>& written) {
  const std::vector<Node*> nodes = allNodes(const_cast<Block*>(graph.block()));
  ActiveValues active = findActive(graph, isTrained);
  for (const Node* node : nodes) {
    if (node->kind() == cf::gradient) active.merge(Watched(node).active);
  }
  if (active.empty()) return;
  const bool writesTrained = std::ranges::any_of(written, [&](size_t input) { return isTrained[input]; });
  for (const Node* node : nodes) {
    if (!node->hasAttribute(cf::unrecorded)) continue;
    if (node->s(cf::unrecorded) == kPrimData.toUnqualString())
      throw Refusal("it writes through `.data`, which a backward pass may or may not see", node);
    if (active.contains(node->input(2))) throw Refusal("it gives a detached tensor a history; clone that first", node);
    if (writesTrained && active.contains(node->input(0)))
      throw Refusal("it may write to an argument that requires gradients, without recording that", node);
  }
}

}  // namespace cfopt

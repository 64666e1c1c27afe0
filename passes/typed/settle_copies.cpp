// Holding a tensor at other bounds copies it, where the program has only another name for it. That is refused if a
// write through one of the two can be seen through the other.
//
//   y = cf::stands_for(copy, x)     ->     use(copy)
//   use(y)
#include "analysis/copy_hazards.h"
#include "passes/typed/typed.h"
#include "support/refusal.h"
#include "support/symbols.h"

namespace cfopt {

void settleCopies(Graph& graph) {
  std::vector<Node*> marks = allNodes(graph.block());
  std::erase_if(marks, [](const Node* node) { return node->kind() != cf::stands_for; });
  if (marks.empty()) return;
  const auto isMarked = [](Value* value) { return value->node()->kind() == cf::stands_for; };
  if (const Node* write = firstWriteOf(findCopyHazards(Aliases(graph), isMarked))) {
    throw Refusal(
        "it writes to a tensor that shares memory with one whose size follows the data; clone it, or compute a new "
        "tensor instead",
        write);
  }
  for (Node* mark : marks) {
    mark->output()->replaceAllUsesWith(mark->input(0));
    mark->destroy();
  }
}

}  // namespace cfopt

// Specialising leaves views and constants that nothing uses. Any other node stays, since it may raise for some data.
#include "operators/operators.h"
#include "passes/typed/typed.h"

namespace cfopt {

void removeUnused(Graph& graph) {
  for (Node* node : allNodes(graph.block()) | std::views::reverse) {
    const c10::FunctionSchema* schema = node->maybeSchema();
    const c10::AliasInfo* alias =
        schema != nullptr && !schema->returns().empty() ? schema->returns()[0].alias_info() : nullptr;
    const bool isFixedView =
        alias != nullptr && !alias->isWrite() && std::ranges::all_of(node->inputs().slice(1), isConstant);
    const bool isLiteral = node->kind() == prim::Constant || node->kind() == prim::ListConstruct;
    if (!node->hasUses() && (isFixedView || isLiteral)) node->destroy();
  }
}

}  // namespace cfopt

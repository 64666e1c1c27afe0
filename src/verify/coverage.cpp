#include "verify/coverage.h"

#include <torch/csrc/jit/runtime/interpreter.h>

#include "analysis/dependence.h"
#include "archive/methods.h"
#include "passes/pipeline.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"
#include "support/location.h"
#include "verify/verify.h"

namespace cfopt {

std::vector<Unreached> findUnreached(const torch::jit::Module& module, const std::string& method,
                                     const std::vector<torch::jit::Stack>& calls) {
  const GraphPtr graph = graphOf(findMethod(module, method).function()).copy();
  inlineAllCalls(*graph, /*dropsDraws=*/true);
  const Dependence dependence(*graph, Aliases(*graph), true);

  // Each block sets its entry in a list that is one more argument. Inlined copies of a line share an entry.
  Value* entries = graph->addInput()->setType(c10::ListType::ofBools());
  std::map<std::tuple<std::string, int, std::string>, int64_t> entryOf;
  std::vector<Unreached> blocks;
  for (Node* node : allNodes(graph->block())) {
    const Location location = isControlFlow(node) ? locateExactly(node) : Location();
    for (size_t side = 0; location.line > 0 && side < node->blocks().size(); ++side) {
      const std::string what = node->kind() == prim::Loop ? "the loop never ran"
                               : side == 0                ? "the condition was never true"
                                                          : "the condition was never false";
      // The operands of `and` and `or` are branches too, and are told apart from the `if` by their extent.
      const std::string key = c10::str(location.column, ":", location.length, what);
      const auto [entry, isNew] = entryOf.try_emplace({location.file, location.line, key}, blocks.size());
      if (isNew) blocks.push_back({location, what, false});
      blocks[entry->second].followsData |=
          dependence.controlFollows(node) || dependence.controlFollows(node, Source::State);
      Emitter::atStart(node->blocks()[side], node).op(aten::_set_item, {entries, entry->second, true});
    }
  }

  c10::List<bool> reached;
  reached.resize(blocks.size(), false);
  const torch::jit::Code code(graph, "coverage");
  const torch::jit::Module copy = module.deepcopy();
  for (const torch::jit::Stack& call : calls) {
    torch::jit::Stack stack = freshArguments(call);
    stack.insert(stack.begin(), copy._ivalue());
    stack.emplace_back(reached);
    resetRandomStream();
    try {
      torch::jit::InterpreterState(code).run(stack);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a raise is one more way to end a call.
    }
  }
  std::vector<Unreached> unreached;
  for (const auto& [key, entry] : entryOf) {
    const Unreached& block = blocks[entry];
    const bool repeats = !unreached.empty() && unreached.back().location.str() == block.location.str() &&
                         unreached.back().what == block.what;
    if (!reached.get(entry) && !repeats) unreached.push_back(block);
  }
  return unreached;
}

}  // namespace cfopt

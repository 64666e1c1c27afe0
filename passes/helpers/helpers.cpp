#include "passes/helpers/helpers.h"

#include "analysis/effects.h"
#include "operators/operators.h"
#include "operators/script_library.h"
#include "passes/pipeline.h"
#include "support/per_process.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

struct Helpers : ScriptLibrary {
  Helpers()
      : ScriptLibrary(c10::str(kErrorHelpers, kOperatorHelpers, kNumberHelpers, kMaskHelpers), findOperatorScript,
                      markIfForeseen) {}
};

}  // namespace

bool hasHelper(const std::string& name) {
  return perProcess<Helpers>().find(name) != nullptr;
}

Helper findHelper(const std::string& name) {
  torch::jit::Function* function = perProcess<Helpers>().find(name);
  TORCH_INTERNAL_ASSERT(function != nullptr, "there is no helper ", name);
  const std::vector<Node*> nodes = allNodes(graphOf(*function).block());
  const bool checks = std::ranges::any_of(nodes, [](const Node* node) { return node->kind() == cf::check; });
  return {function, checks || name.starts_with("store_")};
}

bool isPureHelper(const Node* call) {
  return !call->outputs()[0]->mustBeNone();
}

bool isDifferentiableHelper(const Node* call) {
  const std::string& name = call->input(0)->type()->expectRef<c10::FunctionType>().function()->name();
  return name == "batched_like" || name == "scaled" || name == "as_row" || name == "filled_by_mask" ||
         name.starts_with("saved");
}

bool isRecordedByAutograd(const Node* node) {
  if (node->kind() == cf::custom_backward) return true;
  return isHelperCall(node) ? isDifferentiableHelper(node) : node->kind().is_aten() && !has(node, kNoGradient);
}

}  // namespace cfopt

#include "passes/helpers/helpers.h"

#include <torch/csrc/jit/api/compilation_unit.h>
#include <torch/csrc/jit/frontend/resolver.h>

#include "analysis/effects.h"
#include "operators/operators.h"
#include "passes/pipeline.h"
#include "support/absent.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

struct HelperResolver : torch::jit::Resolver {
  torch::jit::SugaredValuePtr resolveValue(const std::string& name, torch::jit::GraphFunction& caller,
                                           const torch::jit::SourceRange& /*range*/) override {
    static const std::unordered_map<std::string, IValue> constants = {{"BOOL", at::kBool},
                                                                      {"UINT8", at::kByte},
                                                                      {"INT8", at::kChar},
                                                                      {"INT16", at::kShort},
                                                                      {"INT32", at::kInt},
                                                                      {"INT64", at::kLong},
                                                                      {"HALF", at::kHalf},
                                                                      {"BFLOAT16", at::kBFloat16},
                                                                      {"FLOAT", at::kFloat},
                                                                      {"DOUBLE", at::kDouble},
                                                                      {"FLOAT8_E5M2", at::kFloat8_e5m2},
                                                                      {"FLOAT8_E4M3FN", at::kFloat8_e4m3fn},
                                                                      {"ABSENT_RANK", kAbsentRank}};
    if (name == "torch") return std::make_shared<torch::jit::BuiltinModule>("aten");
    if (name == "prim" || name == "cf") return std::make_shared<torch::jit::BuiltinModule>(name);
    if (!constants.contains(name)) return nullptr;
    return std::make_shared<torch::jit::SimpleValue>(caller.graph()->insertConstant(constants.at(name)));
  }
};

using HelperTable = std::unordered_map<std::string, Helper>;

const HelperTable& helperTable() {
  static const HelperTable table = [] {
    // Never freed: the graphs of lowered models point at its functions.
    auto* unit = new torch::jit::CompilationUnit();
    const std::string source = c10::str(kErrorHelpers, kOperatorHelpers, kNumberHelpers, kMaskHelpers);
    HelperTable helpers;
    for (torch::jit::Function* function :
         unit->define(c10::QualifiedName(kHelperNamespace), source, std::make_shared<HelperResolver>(), nullptr)) {
      const std::vector<Node*> nodes = allNodes(graphOf(*function).block());
      std::ranges::for_each(nodes, markIfForeseen);
      const bool checks = std::ranges::any_of(nodes, [](const Node* node) { return node->kind() == cf::check; });
      const bool isProcedure = graphOf(*function).outputs()[0]->mustBeNone();
      const bool stores = function->name().starts_with("store_");
      helpers[function->name()] = {function, checks || stores, !isProcedure};
    }
    return helpers;
  }();
  return table;
}

}  // namespace

bool hasHelper(const std::string& name) {
  return helperTable().contains(name);
}

const Helper& findHelper(const std::string& name) {
  return helperTable().at(name);
}

const Helper& helperCalledBy(const Node* call) {
  // A model that was lowered by another version may call a helper that this one lacks.
  static const Helper unknown{nullptr, false, false};
  const auto found = helperTable().find(call->input(0)->type()->expectRef<c10::FunctionType>().function()->name());
  return found == helperTable().end() ? unknown : found->second;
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

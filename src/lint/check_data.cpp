#include "analysis/effects.h"
#include "lint/callers.h"
#include "lint/chain.h"
#include "lint/checks.h"
#include "lint/number_uses.h"
#include "support/symbols.h"

namespace cfopt::linter {
namespace {

void checkControlFlow(const Facts& facts, const Node* node, Hazards& hazards) {
  const Value* condition = Facts::conditionWhere(node, [&](const Value* value) { return facts.brokenBy(value) != 0; });
  if (condition == nullptr || followsExitFlag(node) || onlyGuardsRaise(node)) return;
  const bool isLoop = node->kind() == prim::Loop;
  hazards.push_back(
      {isLoop ? RuleId::DataLoop : RuleId::DataBranch, node, facts.brokenByControl(node),
       isLoop ? "the number of trips of this loop follows tensor data" : "this branch follows tensor data", condition});
}

/// A tracer records these whole, but each still reads its predicate back from the device.
void checkFunctionalOperator(const Facts& facts, const Node* node, Hazards& hazards) {
  static const std::map<Symbol, RuleId> rules = {
      {cf::cond, RuleId::DataBranch}, {cf::while_loop, RuleId::DataLoop}, {cf::check, RuleId::ConditionalRaise}};
  const auto rule = rules.find(node->kind());
  const auto holdsData = [&](const Value* input) { return facts.recorded.elementsFollow(input); };
  const auto inputs = node->inputs();
  const auto data = std::ranges::find_if(inputs, holdsData);
  if (rule == rules.end() || data == inputs.end()) return;
  hazards.push_back({rule->second, node, kCudaGraph,
                     "this line was lowered to " + quotedName(node) + ", which still decides on the host", *data});
}

void checkRead(const Facts& facts, const Node* node, Hazards& hazards) {
  const bool isOpaque = effectOf(node) == Effect::Unknown && std::ranges::any_of(node->inputs(), isTensor);
  if (!isOpaque && !facts.recorded.readsData(node)) return;
  for (const Value* result : node->outputs()) {
    if (holdsTensors(result->type()) || facts.brokenBy(result) == 0 || !outlivesConditions(result)) continue;
    Targets targets = facts.brokenBy(result) & ~(exportKeepsSymbol(result) ? kExport : 0);
    // A tracer raises at `item()` even of a constant, but does not see `tolist()`.
    if (node->kind() == prim::tolist && !facts.batched.follows(result)) targets &= ~kTrace;
    hazards.push_back({RuleId::DataRead, node, targets,
                       isOpaque ? quotedName(node) + " turns a tensor into a Python value, perhaps from its data"
                                : "tensor data becomes a Python value here",
                       result});
  }
}

bool measuresTensor(const Node* node) {
  if (isControlFlow(node) || isInHelper(node) || node->inputs().empty() || node->outputs().empty()) return false;
  const bool givesFixedCount = node->kind() == aten::nonzero_numpy || node->kind() == aten::where;
  const bool isOperator = node->kind().is_aten() || pureName(node) == "shape";
  return isOperator && !givesFixedCount && !has(node, kReadsData) && isTensor(node->input(0)) &&
         !isTensor(node->outputs()[0]);
}

/// Of a list of sizes, only those count that are used.
bool usesLength(const Value* measure, const Dependence& dependence) {
  const auto followsLength = [&](const Value* value) {
    const bool isSpare = value->node()->kind() == prim::ListUnpack && !value->hasUses();
    return !isSpare && (dependence.follows(value, Source::Length) || dependence.elementsFollow(value, Source::Length));
  };
  const auto passesItOn = [&](const torch::jit::Use& use) {
    return use.user->outputs().empty() || std::ranges::any_of(use.user->outputs(), followsLength);
  };
  const bool isShape = measure->type()->isSubtypeOf(*c10::ListType::ofInts());
  if (!measure->hasUses()) return false;
  return dependence.follows(measure, Source::Length) && (!isShape || std::ranges::any_of(measure->uses(), passesItOn));
}

/// The nodes that make a size from data which Python then reads, each with the targets that the reads break. A trace is
/// only wrong if the values can differ, while export does not know those of a constant either. A size that
/// cf::fix_shape checks on each run breaks neither.
std::unordered_map<const Node*, Targets> findMeasured(const Facts& facts, const Dependence& batched,
                                                      const Dependence& recorded) {
  std::unordered_map<const Node*, Targets> measured;
  const auto fixesShape = [](const torch::jit::Use& use) { return use.user->kind() == cf::fix_shape; };
  for (const Node* node : facts.nodes) {
    if (!measuresTensor(node) || std::ranges::any_of(node->input(0)->uses(), fixesShape)) continue;
    const auto charge = [&](const Dependence& dependence, Targets target) {
      if (!usesLength(node->outputs()[0], dependence) || !dependence.follows(node->input(0), Source::Length)) return;
      measured[dependence.chain(node->input(0), Source::Length).back()->node()] |= target;
    };
    charge(batched, kTrace);
    if (!exportKeepsSymbol(node->outputs()[0])) charge(recorded, kExport);
  }
  return measured;
}

/// Of the operators that read their sizing operand themselves, export has one that keeps the places as symbols.
Targets brokenByOwnRead(const Node* node) {
  if (!has(node, kReadsSizing)) return 0;
  return node->kind() == aten::tensor_split ? kTrace : kTrace | kExport;
}

void checkShapes(const Facts& facts, Hazards& hazards) {
  const Dependence doubtful(*facts.graph, facts.aliases, true, IsMask::Unknown);
  auto surelyMeasured = findMeasured(facts, facts.batched, facts.recorded);
  const auto perhapsMeasured =
      findMeasured(facts, Dependence(*facts.graph, facts.aliases, false, IsMask::Unknown), doubtful);
  for (const Node* node : facts.nodes) {
    if (!doubtful.sizesByData(node)) continue;
    const std::vector<Value*> sure = sizingOperands(node);
    const Value* operand = sure.empty() ? sizingOperands(node, IsMask::Unknown).front() : sure.front();
    if (facts.recorded.sizesByData(node)) {
      const Targets targets =
          kCudaGraph | (facts.batched.sizesByData(node) ? kVmap : 0) | brokenByOwnRead(node) | surelyMeasured[node];
      const std::string what =
          node->kind() == aten::index ? "this mask's selection" : "the result of " + quotedName(node);
      hazards.push_back({RuleId::DataShape, node, targets, "the size of " + what + " follows tensor data", operand});
    } else if (perhapsMeasured.contains(node) && !isInHelper(node)) {
      const Targets targets = kCudaGraph | perhapsMeasured.at(node);
      hazards.push_back({RuleId::DataShape, node, targets,
                         "if this index is a mask, a size that Python reads follows tensor data; if not, add .long()",
                         operand});
    }
  }
}

}  // namespace

void checkData(const Facts& facts, Hazards& hazards) {
  for (const Node* node : facts.nodes) {
    checkControlFlow(facts, node, hazards);
    checkFunctionalOperator(facts, node, hazards);
    checkRead(facts, node, hazards);
  }
  checkShapes(facts, hazards);
}

void checkSizes(const Facts& facts, Hazards& hazards) {
  const auto followsSize = [&](const Value* value) { return facts.recorded.follows(value, Source::Size); };
  for (const Node* node : facts.nodes) {
    const Value* condition = Facts::conditionWhere(node, followsSize);
    if (condition == nullptr || facts.brokenByControl(node) != 0) continue;
    if (followsExitFlag(node) || onlyGuardsRaise(node) || isInHelper(node)) continue;
    hazards.push_back(
        {RuleId::ShapeBranch, node, kRecorders,
         std::string(node->kind() == prim::If ? "this branch" : "this loop") + " follows the size of an input",
         condition, Source::Size});
  }
}

}  // namespace cfopt::linter

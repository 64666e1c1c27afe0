#include "passes/support/lane_guards.h"

#include "analysis/effects.h"
#include "passes/helpers/helpers.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

const char* helperFor(Guard::Kind guard, const Value* operand) {
  if (guard == Guard::Index && operand->type()->cast<c10::ListType>()) return "safe_indices";
  static const std::map<Guard::Kind, const char*> helpers = {{Guard::Index, "safe_index"},
                                                             {Guard::Divisor, "safe_divisor"},
                                                             {Guard::Matrix, "safe_matrix"},
                                                             {Guard::Probability, "safe_probability"}};
  return isTensor(operand) ? helpers.at(guard) : nullptr;
}

}  // namespace

LaneGuards::LaneGuards(Graph& graph, bool forTracer) : aliases_(graph), dependence_(graph, aliases_, forTracer) {
  for (Node* node : allNodes(graph.block())) {
    const auto isShared = [&](Value* input) {
      return !holdsTensors(input->type()) || fromWeightsAlone_.contains(input);
    };
    const bool computes =
        node->kind().is_aten() && effectOf(node) == Effect::None && std::ranges::all_of(node->inputs(), isShared);
    if (node->kind() != prim::GetAttr && !computes) continue;
    for (Value* output : node->outputs()) {
      if (!aliases_.mayChange(output)) fromWeightsAlone_.insert(output);
    }
  }
}

void LaneGuards::guard(Node* node, const Mask& mask) {
  if (effectOf(node) == Effect::GradMode) cuts_.clear();
  if (node->kind() == cf::check) {
    const Emitter emit = Emitter::before(node);
    node->replaceInput(0, emit.op(aten::__or__, {node->input(0), emit.op(aten::logical_not, {mask.live})}));
    return;
  }
  const std::vector<Value*> operands = node->inputs().vec();
  const std::vector<Value*> written = writtenBy(node);
  guardGradients(node, written, mask);
  guardValues(node, operands, mask);
  for (Value* target : written) {
    if (isTensor(target) && !aliases_.isLocalTo(target, mask.block)) guardWrite(node, target, mask);
  }
}

void LaneGuards::finish() {
  for (const auto& [product, mask] : products_) {
    wrapUses(product,
             [&] { return Emitter::after(product->node()).helper("cut", {product, mask.live, mask.partial}); });
  }
  for (Node* node : replaced_) node->destroy();
}

bool LaneGuards::passesGradient(Value* value) const {
  if (!dependence_.elementsFollow(value)) return false;
  const Node* source = value->node();
  return aliases_.mayChange(value) ||
         (isHelperCall(source) ? isDifferentiableHelper(source) : !has(source, kNoGradient));
}

bool LaneGuards::needsCut(Value* value, const Mask& mask) const {
  const auto found = cutWithin_.find(value);
  return passesGradient(value) && (found == cutWithin_.end() || found->second != mask.block);
}

Value* LaneGuards::cut(Value* value, Node* user, const Mask& mask) {
  const char* helper = isTensor(value)                                              ? "cut"
                       : isTensorList(value)                                        ? "cut_list"
                       : value->type()->isSubtypeOf(*c10::OptionalType::ofTensor()) ? "cut_optional"
                                                                                    : nullptr;
  if (helper == nullptr) return value;
  Value*& known = cuts_[{value, user->owningBlock()}];
  if (known == nullptr || aliases_.mayChange(value) || !isTensor(value)) {
    known = Emitter::before(user).helper(helper, {value, mask.live, mask.partial});
  }
  return known;
}

// A dead lane's gradient is zero when it enters the block, and a nonlinear operator may turn it into NaN. So it is
// cut off again at the operands of each such operator, unless an earlier one in the block has seen to that.
void LaneGuards::guardGradients(Node* node, const std::vector<Value*>& written, const Mask& mask) {
  const auto hasGradient = [](const Value* output) { return holdsTensors(output->type()); };
  if (!isRecordedByAutograd(node) || std::ranges::none_of(node->outputs(), hasGradient)) return;
  Value* result = node->outputs()[0];
  const bool isShared = mask.isGuarded && fromWeightsAlone_.contains(result);
  const bool isWrittenLater = aliases_.mayChange(result);
  if (aliases_.makesView(node) || isShared || (!written.empty() && !isTensor(written[0]))) return;
  if (has(node, kLinear) && written.empty() && !isWrittenLater) return;

  if (has(node, kBilinear)) {
    const Emitter emit = Emitter::before(node);
    const auto factors =
        emit.unpack(emit.helper("fill_smaller", {node->input(0), node->input(1), mask.live, mask.partial}));
    for (size_t i : {0, 1}) node->replaceInput(i, factors[i]);
    products_.emplace_back(result, mask);
    cutWithin_[result] = mask.block;
    return;
  }
  for (size_t i = 0; i < node->inputs().size(); ++i) {
    Value* operand = node->input(i);
    const bool isWritten = std::ranges::count(written, operand) > 0 || isRunningStatistic(node, operand);
    if (!isWritten && needsCut(operand, mask)) node->replaceInput(i, cut(operand, node, mask));
  }
  if (written.empty()) {
    for (Value* output : node->outputs()) cutWithin_[output] = mask.block;
  }
}

void LaneGuards::guardValues(Node* node, const std::vector<Value*>& operands, const Mask& mask) const {
  const bool dividesExactly = (pureName(node) == "div" || pureName(node) == "true_divide") && operands.size() == 2;
  if (dividesExactly) return;
  for (size_t i : guardedInputs(node)) {
    const char* helper = helperFor(operatorOf(node).guard.kind, operands[i]);
    const bool isTarget = i == 0 && !writtenBy(node).empty();
    if (helper == nullptr || isTarget || !dependence_.elementsFollow(operands[i])) continue;
    const Emitter emit = Emitter::before(node);
    Value* operand = isTensorList(operands[i]) ? emit.helper("as_indices", {node->input(i)}) : node->input(i);
    node->replaceInput(i, emit.helper(helper, {operand, mask.live, mask.partial}));
  }
}

void LaneGuards::guardWrite(Node* node, Value* target, const Mask& mask) {
  const Emitter before = Emitter::before(node);
  if (mask.isGuarded && !aliases_.isLocalTo(target, node->owningGraph()->block())) {
    before.helper("require_own", {target, mask.live});
  }
  if (node->outputs().size() == 1 && isTensor(node->output())) node->output()->replaceAllUsesWith(target);
  if (node->kind() == aten::index_put_ && *node->input(1)->type() == *c10::ListType::ofOptionalTensors()) {
    before.helper("put", {target, node->input(1), node->input(2), node->input(3), mask.live, mask.partial});
    replaced_.push_back(node);
    return;
  }
  Value* scratch = before.helper("scratch", {target, mask.live, mask.partial});
  node->replaceInputWith(target, scratch);
  Emitter::after(node).helper("commit", {target, scratch, mask.live, mask.partial});
}

}  // namespace cfopt

// Moves each outermost functional If or Loop, with all inside it, into the region of one operator.
//
//   y = f(x, n) if bool(c) else x    ->    y, = cf::cond(c, "<region>", [x], [n], [])
//                                          cf::fix_shape(y, ...)
//
// cf::fix_shape does nothing when run, but makes a trace check that y has the shape that it was recorded with.
#include <torch/csrc/jit/ir/constants.h>

#include "analysis/dependence.h"
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/operands.h"
#include "passes/support/region_format.h"
#include "support/location.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// A region cannot hold the object behind `with torch.no_grad()`, so it switches the mode itself.
void spellOutNoGrad(Graph& region) {
  std::unordered_map<Value*, Value*> modeBefore;
  const std::vector<Node*> nodes = allNodes(region.block());
  for (Node* node : nodes) {
    if (node->kind() != prim::Enter && node->kind() != prim::Exit) continue;
    const Emitter emit = Emitter::before(node);
    Value*& before = modeBefore[node->input()];
    if (node->kind() == prim::Enter) before = emit.op(Symbol::aten("is_grad_enabled"), {});
    Value* mode = node->kind() == prim::Enter ? emit.constant(false) : before;
    emit.insert(region.create(Symbol::aten("set_grad_enabled"), {mode}, 0))->i_(cf::balanced, 1);
    if (node->outputs().size() == 1 && node->output()->hasUses()) node->output()->replaceAllUsesWith(emit.constant({}));
  }
  for (Node* node : nodes) {
    if (!node->inputs().empty() && modeBefore.contains(node->input(0))) node->destroy();
  }
}

/// Tensor constants are passed as operands, which keeps them exactly and in one copy.
void hoistTensorConstants(Node* control) {
  for (Node* node : innerNodes(control)) {
    if (node->kind() == prim::Constant && holdsTensors(node->output()->type()) && !node->output()->mustBeNone())
      node->moveBefore(control);
  }
}

void outline(Node* node, const ValueSet& followLength, PassContext& context) {
  hoistTensorConstants(node);
  const auto region = std::make_shared<Graph>();
  for (const TypePtr& type : regionInputTypes()) region->addInput()->setType(type);
  const Emitter outside = Emitter::before(node);
  const Emitter inside = Emitter::atEnd(region->block(), node);
  Operands operands(outside, inside);
  Value* test = conditionsOf(node)[0];
  std::unordered_map<Value*, Value*> seenInside = {{test, inside.op(aten::Bool, {region->inputs()[0]})}};
  for (Value* value : capturedBy(node)) {
    if (value == test) continue;
    const bool isPlainConstant =
        value->node()->kind() == prim::Constant && (!holdsTensors(value->type()) || value->mustBeNone());
    seenInside[value] =
        isPlainConstant || isAbsent(value) ? inside.clone(value->node(), {})->output() : operands.pass(value);
  }
  Node* copy = inside.clone(node, seenInside);
  std::vector<Value*> used;
  std::vector<Value*> yielded;
  for (Value* result : node->outputs()) {
    if (!result->hasUses()) continue;
    used.push_back(result);
    yielded.push_back(copy->output(result->offset()));
  }
  region->registerOutput(inside.list(c10::TensorType::get(), yielded));
  spellOutNoGrad(*region);
  inlineAllCalls(*region);
  simplify(region, context);

  const auto lists = operands.finish();
  Value* results = outside.op(node->kind() == prim::If ? cf::cond : cf::while_loop,
                              {test->node()->input(), writeRegion(*region), lists[0], lists[1], lists[2]});
  const std::string refusal =
      c10::str(locate(node).str(), ": ", "the paths through this line give",
               " tensors that differ in shape or dtype, and a trace holds only one; give every path the same");
  for (size_t i = 0; Value* result : outside.unpack(results, used.size())) {
    if (!followLength.contains(used[i])) outside.op(cf::fix_shape, {result, refusal});
    used[i++]->replaceAllUsesWith(result);
  }
  node->destroy();
}

}  // namespace

void outlineRegions(const GraphPtr& graph, PassContext& context) {
  std::vector<Node*> nodes;
  for (Node* node : allNodes(graph->block())) {
    if (node->hasAttribute(cf::functional) && (nodes.empty() || !isWithin(node, nodes.back()))) nodes.push_back(node);
  }
  if (nodes.empty()) return;
  const Dependence dependence(*graph, Aliases(*graph), true);
  ValueSet followLength;
  for (Node* node : nodes) {
    for (Value* result : node->outputs()) {
      if (dependence.follows(result, Source::Length)) followLength.insert(result);
    }
  }
  for (Node* node : nodes) outline(node, followLength, context);
  // An operator's lists can hold no prim::Uninitialized.
  for (Node* node : allNodes(graph->block())) {
    if (node->kind() != prim::Uninitialized || !Operands::canPass(node->output()->type())) continue;
    node->output()->replaceAllUsesWith(placeholderOf(Emitter::before(node), node->output()->type()));
  }
  removeDeadCode(*graph);
}

}  // namespace cfopt

// Turns Python numbers that are made from tensor data into 0-d tensors, and marks the Ifs and Loops on them.
//
//   k = int(n)                       k = n.long()
//   if k % 3 == 1:            ->     if bool(k % 3 == 1):                (marked as lowered)
//       x = x * k                        x = x * k.to(x.dtype)
//
// A use with no rule gets the number back by int(), float() or bool(). That is right for one sample, and vmap
// refuses it if samples differ. The plan reports each such use, and each If or Loop that must stay.
#include "analysis/effects.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/number_rules.h"
#include "passes/support/operands.h"
#include "passes/support/plan.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

class Lifter {
 public:
  explicit Lifter(const LoweringPlan& plan) : plan_(plan) {}

  // The old numbers lose their uses, and go with the dead code.
  void run(Graph& graph) {
    visit(graph.block());
    giveNumbersBack(graph.return_node(), 0, graph.outputs().size());
    for (Node* node : replaced_) node->destroy();
  }

 private:
  bool isLifted(Value* value) const { return plan_.numbers.contains(value); }

  Value* tensorOf(const Emitter& emit, Value* number) const {
    return isLifted(number) ? tensors_.at(number) : tensorOfPlainNumber(emit, number);
  }

  void visit(Block* block) {
    for (Node* node : std::vector<Node*>(block->nodes().begin(), block->nodes().end())) {
      if (node->kind() == prim::If) {
        visitIf(node);
      } else if (node->kind() == prim::Loop) {
        visitLoop(node);
      } else if (plan_.rewritten.contains(node)) {
        rewrite(node);
      } else {
        giveNumbersBack(node, 0, node->inputs().size());
      }
    }
  }

  void rewrite(Node* node) {
    if (node->kind() == prim::ListConstruct) return;
    const Emitter emit = Emitter::before(node);
    if (readsTensorElements(node)) {
      if (isNeededAsTensor(node->output())) tensors_[node->output()] = liftRead(emit, node);
      return;
    }
    if (tensorMeasuredBy(node) != nullptr) {
      for (Value* size : node->outputs()) tensors_[size] = liftSize(emit, node, size->offset());
      return;
    }
    Value* result =
        liftUse(emit, node, [&](Value* v) { return isLifted(v); }, [&](Value* v) { return tensorOf(emit, v); });
    if (isLifted(node->output())) {
      tensors_[node->output()] = result;
    } else {
      replaced_.push_back(result == nullptr ? node->output()->uses()[0].user : node);
      if (result != nullptr) node->output()->replaceAllUsesWith(result);
    }
  }

  /// A read whose every use is close by and wants the Python number stays exactly as it was written.
  bool isNeededAsTensor(Value* number) const {
    return std::ranges::any_of(number->uses(), [&](const torch::jit::Use& use) {
      Node* user = use.user;
      const bool isCondition = user->kind() == prim::If || (user->kind() == prim::Loop && use.offset < 2);
      if (isCondition) return plan_.lowered.contains(user);
      return plan_.rewritten.contains(user) || user->kind() == prim::Loop || user->kind() == prim::Return ||
             user->owningBlock() != number->node()->owningBlock();
    });
  }

  void giveNumbersBack(Node* user, size_t begin, size_t end) const {
    for (size_t i = begin; i < end; ++i) {
      Value* number = user->input(i);
      const bool isReadHere =
          readsTensorElements(number->node()) && number->node()->owningBlock() == user->owningBlock();
      if (!isLifted(number) || isReadHere) continue;
      const auto kind = number->type()->kind();
      const Symbol read = kind == c10::TypeKind::BoolType     ? aten::Bool
                          : kind == c10::TypeKind::FloatType  ? aten::Float
                          : kind == c10::TypeKind::NumberType ? aten::item
                                                              : aten::Int;
      const Node* origin = user->kind() == prim::Return ? number->node() : user;
      user->replaceInput(i, Emitter(user, origin).op(read, {tensors_.at(number)}));
    }
  }

  void rewriteCondition(Node* control, Node* user, size_t index) const {
    if (!plan_.lowered.contains(control)) return giveNumbersBack(user, index, index + 1);
    const Emitter emit(user, control);
    user->replaceInput(index, emit.op(aten::Bool, {tensorOf(emit, user->input(index))}));
    control->i_(cf::lowered, 1);
  }

  void visitIf(Node* branch) {
    rewriteCondition(branch, branch, 0);
    for (Block* side : branch->blocks()) visit(side);
    for (Value* result : branch->outputs().vec()) {
      const size_t slot = result->offset();
      const auto tensorIn = [&](Block* side) { return tensorOf(Emitter::atEnd(side, branch), side->outputs()[slot]); };
      if (isLifted(result)) {
        Value* first = tensorIn(branch->blocks()[0]);
        tensors_[result] = addResult(branch, first, tensorIn(branch->blocks()[1]), c10::TensorType::get());
      } else {
        for (Block* side : branch->blocks()) giveNumbersBack(side->return_node(), slot, slot + 1);
      }
    }
  }

  void visitLoop(Node* loop) {
    Block* body = loop->blocks()[0];
    const size_t count = loop->outputs().size();
    giveNumbersBack(loop, 0, 1);
    rewriteCondition(loop, loop, 1);
    for (size_t slot = 0; slot < count; ++slot) {
      const Carry carry = carryOf(loop, slot);
      if (!isLifted(carry.result)) {
        giveNumbersBack(loop, slot + 2, slot + 3);
        continue;
      }
      const Carry lifted =
          carryOf(loop, addCarry(loop, tensorOf(Emitter::before(loop), carry.initial), c10::TensorType::get()));
      tensors_[carry.parameter] = lifted.parameter;
      tensors_[carry.result] = lifted.result;
    }
    visit(body);
    rewriteCondition(loop, body->return_node(), 0);
    for (size_t slot = 0; slot < count; ++slot) {
      const Carry carry = carryOf(loop, slot);
      if (isLifted(carry.result)) {
        setNext(loop, tensors_.at(carry.result)->offset(), tensorOf(Emitter::atEnd(body, loop), carry.next));
      } else {
        giveNumbersBack(body->return_node(), slot + 1, slot + 2);
      }
    }
  }

  const LoweringPlan& plan_;
  std::vector<Node*> replaced_;  // Writes among them would outlive the removal of dead code.
  std::unordered_map<Value*, Value*> tensors_;
};

}  // namespace

void liftNumbers(const GraphPtr& graph, PassContext& context) {
  // A number that is absent on some path may be made a tensor on every path, so it needs a value.
  for (Node* node : allNodes(graph->block())) {
    if (node->kind() != prim::Uninitialized || !isPythonNumber(node->output())) continue;
    if (node->output()->type()->kind() == c10::TypeKind::NumberType) continue;
    node->output()->replaceAllUsesWith(placeholderOf(Emitter::before(node), node->output()->type()));
  }
  LoweringPlan plan = planLowering(*graph, context);
  Lifter(plan).run(*graph);
  removeDeadCode(*graph);
  context.lifted = !plan.numbers.empty();
  context.changed |= context.lifted;
  std::ranges::move(plan.remarks, std::back_inserter(context.remarks));
}

}  // namespace cfopt

// The select form: both sides of a lowered If run under masks and are merged, and a Loop runs while any lane does.
//
//   if c: y = f(x)             t = f(x) if any(live & c) else <absent>
//   else: y = g(x)       ->    e = g(x) if any(live & ~c) else <absent>
//                              y = t or e if only one ran, else where(c, t, e)
//
//   while c(x):                running = live & c(x)
//       x = f(x)         ->    while any(running): x = where(running, f(x), x); running = running & c(x)
//
// any() reduces across vmap's batch, so without vmap only the side that is taken runs. For a tracer there are no
// such guards: both sides always run, and nodes marked as functional are left for outline-regions.
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/lane_guards.h"
#include "support/location.h"
#include "support/symbols.h"

namespace cfopt {
namespace {

/// The 0-d tensor behind the condition of a lowered node.
Value* tensorBehind(Value* condition) {
  return condition->node()->input();
}

class SelectLowering {
 public:
  SelectLowering(Graph& graph, bool isGuarded) : graph_(graph), isGuarded_(isGuarded), guards_(graph, !isGuarded) {}

  // Masks and guards go in first, while the analyses still describe the graph.
  void run() {
    mask(graph_.block(), nullptr);
    guards_.finish();
    for (const Branch& branch : branches_) flatten(branch);
    for (const Loop& loop : loops_) keepFinishedLanes(loop);
    if (isGuarded_ && !(branches_.empty() && loops_.empty())) markAbsentTensors();
  }

 private:
  struct Branch {
    Node* node;
    std::array<Value*, 2> runs;
  };
  struct Loop {
    Node* node;
    size_t runningSlot;
    Value* someFinished;
  };

  void mask(Block* block, const Mask* lanes) {
    for (Node* node : std::vector<Node*>(block->nodes().begin(), block->nodes().end())) {
      if (!isControlFlow(node)) {
        if (lanes != nullptr) guards_.guard(node, *lanes);
      } else if (node->hasAttribute(cf::functional)) {
        enterRegion(node, lanes);
      } else if (!node->hasAttribute(cf::lowered)) {
        for (Block* inner : node->blocks()) mask(inner, lanes);
      } else if (node->kind() == prim::If) {
        maskBranch(node, lanes);
      } else {
        maskLoop(node, lanes);
      }
    }
  }

  /// Only a loop can be functional inside a select. It makes no trip for a dead lane.
  void enterRegion(Node* node, const Mask* lanes) {
    if (lanes != nullptr) {
      const Emitter emit = Emitter::before(node);
      node->replaceInput(1, emit.op(aten::Bool, {emit.op(aten::__and__, {tensorBehind(node->input(1)), lanes->live})}));
    }
    for (Block* inner : node->blocks()) mask(inner, nullptr);
  }

  void maskBranch(Node* node, const Mask* lanes) {
    const Emitter emit = Emitter::before(node);
    Value* condition = tensorBehind(node->input());
    std::vector<Value*> sides;  // As the helper `split` returns them.
    if (isGuarded_) {
      sides = emit.unpack(lanes == nullptr ? emit.helper("split", {condition, IValue(), false})
                                           : emit.helper("split", {condition, lanes->live, lanes->partial}));
    } else {
      for (Value* side : {condition, emit.op(aten::logical_not, {condition})}) {
        sides.push_back(lanes == nullptr ? side : emit.op(aten::__and__, {side, lanes->live}));
      }
      sides.resize(6, emit.constant(true));
    }
    for (size_t i : {0, 1}) {
      const Mask side{sides[i], sides[4 + i], node->blocks()[i], isGuarded_};
      mask(side.block, &side);
    }
    branches_.push_back({node, {sides[2], sides[3]}});
  }

  void maskLoop(Node* node, const Mask* lanes) {
    Block* body = node->blocks()[0];
    const Emitter before = Emitter::before(node);
    Value* entering = tensorBehind(node->input(1));
    if (lanes != nullptr) entering = before.op(aten::__and__, {entering, lanes->live});
    node->replaceInput(1, before.helper("any_lane", {entering}));
    const size_t slot = addCarry(node, entering, c10::TensorType::get());
    Value* running = carryOf(node, slot).parameter;

    const Emitter atStart = Emitter::atStart(body, node);
    const auto trip =
        atStart.unpack(atStart.helper("trip", {running, lanes != nullptr ? lanes->live : before.constant({})}));
    const Mask inside{running, trip[0], body, true};
    mask(body, &inside);
    loops_.push_back({node, slot, trip[1]});
  }

  static Value* merge(const Emitter& emit, const Node* origin, Value* condition, std::array<Value*, 2> values,
                      std::array<Value*, 2> present) {
    return emit.helper(isTensor(values[0]) ? "merge" : "merge_lists",
                       {condition, values[0], values[1], present[0], present[1], locate(origin).str()});
  }

  /// Runs one side of the branch before it, and returns what that side yields.
  std::vector<Value*> runSide(const Branch& branch, size_t index) const {
    Block* side = branch.node->blocks()[index];
    std::vector<Value*> results = side->outputs().vec();
    const auto isConstant = [](Node* node) {
      return node->kind() == prim::Constant || node->kind() == prim::Uninitialized;
    };
    if (!isGuarded_ || std::all_of(side->nodes().begin(), side->nodes().end(), isConstant)) {
      moveNodes(side, branch.node);
      return results;
    }
    const Emitter emit = Emitter::before(branch.node);
    Node* guard = emit.branch(branch.runs[index]);
    moveNodes(side, guard->blocks()[0]->return_node());
    for (Value*& result : results) {
      if (!isInside(result->node(), guard->blocks()[0])) continue;
      Value* nothing = Emitter::before(guard).absent(result->type());
      result = isAbsent(result) ? nothing : addResult(guard, result, nothing, result->type());
    }
    return results;
  }

  void flatten(const Branch& branch) const {
    Node* node = branch.node;
    const std::vector<Value*> first = runSide(branch, 0);
    const std::vector<Value*> second = runSide(branch, 1);
    for (Value* result : node->outputs()) {
      Value* a = first[result->offset()];
      Value* b = second[result->offset()];
      if (!result->hasUses()) continue;
      result->replaceAllUsesWith(
          isAbsent(a)   ? b
          : isAbsent(b) ? a
                        : merge(Emitter::before(node), node, tensorBehind(node->input()), {a, b}, branch.runs));
    }
    node->destroy();
  }

  void keepFinishedLanes(const Loop& loop) const {
    Node* node = loop.node;
    Block* body = node->blocks()[0];
    const Emitter emit = Emitter::atEnd(body, node);
    Value* running = carryOf(node, loop.runningSlot).parameter;
    for (size_t slot = 0; slot < loop.runningSlot; ++slot) {
      // A variable that nothing reads after the loop may hold anything in the lanes that have left.
      const Carry carry = carryOf(node, slot);
      if (!carry.result->hasUses()) continue;
      setNext(node, slot,
              merge(emit, node, running, {carry.next, carry.parameter}, {emit.constant(true), loop.someFinished}));
    }
    Value* continuing = emit.op(aten::__and__, {running, tensorBehind(body->outputs()[0])});
    setNext(node, loop.runningSlot, continuing);
    body->replaceOutput(0, emit.helper("any_lane", {continuing}));
    node->removeAttribute(cf::lowered);
  }

  /// Whether a variable has a value yet is known only at run time, so `merge` must be able to tell.
  void markAbsentTensors() const {
    Value* marker = nullptr;
    for (Node* node : allNodes(graph_.block())) {
      if (node->kind() != prim::Uninitialized || !(isTensor(node->output()) || isTensorList(node->output()))) continue;
      if (marker == nullptr) marker = Emitter::atStart(graph_.block(), node).helper("absent", {});
      node->output()->replaceAllUsesWith(
          isTensor(node->output()) ? marker : Emitter::before(node).list(marker->type(), {marker}));
    }
  }

  Graph& graph_;
  bool isGuarded_;
  LaneGuards guards_;
  std::vector<Branch> branches_;
  std::vector<Loop> loops_;
};

}  // namespace

void lowerToSelects(const GraphPtr& graph, PassContext& context) {
  if (!context.lifted) return;
  SelectLowering(*graph, !context.tracing()).run();
  removeDeadCode(*graph);
}

}  // namespace cfopt

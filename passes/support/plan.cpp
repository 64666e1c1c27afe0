#include "passes/support/plan.h"

#include <set>

#include "analysis/effects.h"
#include "passes/support/number_rules.h"
#include "passes/support/refusals.h"
#include "support/location.h"

namespace cfopt {
namespace {

class Planner {
 public:
  Planner(Graph& graph, const PassContext& context)
      : context_(context),
        nodes_(allNodes(graph.block())),
        aliases_(graph),
        dependence_(graph, aliases_, context.tracing()),
        refusals_(findRefusals(graph, aliases_, dependence_, context.forExport)) {}

  LoweringPlan run() {
    for (Node* node : nodes_) {
      if (!isLiftedSource(node)) continue;
      plan_.rewritten.insert(node);
      std::ranges::for_each(node->outputs(), [&](Value* number) { lift(number); });
    }
    while (!pending_.empty()) {
      Value* number = pending_.back();
      pending_.pop_back();
      for (const torch::jit::Use& use : number->uses()) follow(use);
    }
    for (Node* node : nodes_) planOperator(node);
    for (Node* node : nodes_) reportControlFlow(node);
    for (Node* node : nodes_) reportOperator(node);
    for (const auto& write : aliases_.containerWrites()) reportStateChange(write.node, write.target);
    for (Node* node : nodes_) {
      for (Block* block : node->blocks()) reportYields(block);
    }
    if (!nodes_.empty()) reportYields(nodes_[0]->owningGraph()->block());
    std::ranges::stable_sort(plan_.remarks, {},
                             [](const Remark& r) { return std::tie(r.location.file, r.location.line); });
    return std::move(plan_);
  }

 private:
  bool isLifted(Value* value) const { return plan_.numbers.contains(value); }

  bool isLiftedSource(Node* node) const {
    if (dependence_.readsData(node)) return canLiftRead(node);
    // A batch has one shape, so only a tracer can follow a length.
    const Value* measured = context_.tracing() ? tensorMeasuredBy(node) : nullptr;
    return measured != nullptr && dependence_.follows(measured, Source::Length);
  }

  void lift(Value* value) {
    if (isPythonNumber(value) && plan_.numbers.insert(value).second) pending_.push_back(value);
  }

  void follow(const torch::jit::Use& use) {
    Node* user = use.user;
    const bool isYield = user->kind() == prim::Return;
    Node* control = isYield ? user->owningBlock()->owningNode() : user;
    if (control == nullptr) return;
    if (control->kind() == prim::If) return isYield ? lift(control->output(use.offset)) : lower(control);
    if (control->kind() == prim::Loop) {
      const size_t conditions = isYield ? 1 : 2;
      if (use.offset + 1 == conditions) return lower(control);
      if (use.offset < conditions) return;
      const Carry carry = carryOf(control, use.offset - conditions);
      lift(carry.parameter);
      lift(carry.result);
    } else if (user->outputs().size() == 1 && isPythonNumber(user->output()) && canLift(user)) {
      lift(user->output());
    }
  }

  void lower(Node* control) {
    if (refusals_.contains(control) || !plan_.lowered.insert(control).second) return;
    for (Value* result : control->outputs()) {
      if (result->hasUses()) lift(result);
      if (control->kind() == prim::Loop && context_.forExport) {
        lift(result);
        lift(carryOf(control, result->offset()).parameter);
      }
    }
  }

  bool canLift(Node* node) const {
    return !refusals_.contains(node) && canLiftUse(node, [this](Value* value) { return isLifted(value); });
  }

  void planOperator(Node* node) {
    if (isControlFlow(node)) return;
    const auto bringsNumber = [&](Value* input) {
      return isLifted(input) ||
             (input->node()->kind() == prim::ListConstruct && plan_.rewritten.contains(input->node()));
    };
    if (std::ranges::any_of(node->inputs(), bringsNumber) && canLift(node)) plan_.rewritten.insert(node);
  }

  void report(const Node* node, const std::string& reason, const std::string& remedy) {
    Location location = locate(node);
    if (lines_.emplace(location.file, location.line).second)
      plan_.remarks.push_back({std::move(location), reason, remedy});
  }

  void reportRefusal(const Node* node) {
    if (const auto& refusal = refusals_.at(node)) report(node, refusal->reason, refusal->remedy);
  }

  void reportSize(const Node* node, const std::string& reason) {
    const size_t before = plan_.remarks.size();
    report(node, reason,
           context_.tracing() ? "keep the full size, and mask the inputs with torch.where"
                              : "lower it with example arguments, which give the size a bound, or use cfopt.vmap");
    if (plan_.remarks.size() > before) plan_.remarks.back().concernsSize = true;
  }

  void reportControlFlow(Node* node) {
    if (!dependence_.controlFollows(node)) return;
    const auto conditions = conditionsOf(node);
    const auto isLeftOver = [&](Value* condition) { return dependence_.follows(condition) && !isLifted(condition); };
    if (refusals_.contains(node)) {
      reportRefusal(node);
    } else if (!context_.forExport && std::ranges::any_of(conditions, isLeftOver)) {
      const std::string start = "this " + nounOf(node) + " depends on tensor data through ";
      if (dependence_.controlFollows(node, Source::Length))
        return reportSize(node, start + "a size that follows the data");
      report(node, start + "a Python value that cannot become a tensor", "keep that value in a tensor or a buffer");
    }
  }

  void reportOperator(Node* node) {
    if (plan_.rewritten.contains(node)) return;
    const std::string name = std::string("`") + node->kind().toUnqualString() + "`";
    if (!isControlFlow(node) && refusals_.contains(node)) {
      reportRefusal(node);
    } else if (context_.forExport && node->kind() != prim::fork) {
      return;  // Export has symbols for numbers from data, and refuses what it cannot do with them.
    } else if (dependence_.readsData(node)) {
      report(node, name + " reads tensor data into a Python value that cannot become a tensor",
             "work on the tensor itself");
    } else if (!context_.tracing() && dependence_.sizesByData(node)) {
      reportSize(node, "the size of the result of " + name + " follows the data, and a batch has one shape");
    } else if (has(node, kReadsSizing) && dependence_.sizesByData(node)) {
      reportSize(node, name + " reads its sizes from data, and a trace would fix them");
    } else if (!isControlFlow(node) && std::ranges::any_of(node->inputs(), [&](Value* v) { return isLifted(v); })) {
      const bool holds = node->kind() == prim::ListConstruct || node->kind() == prim::TupleConstruct ||
                         node->kind() == prim::DictConstruct || !writtenBy(node).empty();
      const auto isReadAsSizes = [](const torch::jit::Use& use) { return use.user->kind().is_aten(); };
      const bool isSize =
          node->kind() == aten::slice || node->kind() == aten::narrow || has(node, kShapeFromNumbers) ||
          (node->kind() == prim::ListConstruct && std::ranges::any_of(node->output()->uses(), isReadAsSizes));
      if (isSize) return reportSize(node, "a size here follows the data");
      report(node, (holds ? "this container" : name) + " needs a Python number that was made from tensor data",
             "keep the number in a tensor");
    } else if (node->kind() == prim::fork) {
      report(node, "the code that torch.jit.fork runs is not lowered", "call the function directly");
    } else if (context_.tracing() && fixesLength(node)) {
      reportSize(node, name + " reads a size that follows the data, which a trace would fix");
    }
  }

  /// Export keeps track of attributes itself.
  void reportStateChange(Node* node, Value* target) {
    const Value* owner = aliases_.base(target);
    const bool assigns = node->kind() == prim::SetAttr;
    if (!aliases_.isExternal(owner) || (!assigns && owner->node()->kind() != prim::GetAttr)) return;
    const auto holdsData = [&](const Value* value) {
      return dependence_.elementsFollow(value) || dependence_.follows(value);
    };
    if (context_.tracing() ? context_.forExport && assigns : std::ranges::none_of(node->inputs().slice(1), holdsData))
      return;
    const size_t before = plan_.remarks.size();
    report(node,
           "the attribute `" + (assigns ? node : owner->node())->s(attr::name) + "` is changed, which " +
               (context_.tracing() ? "a trace does not record" : "the samples of a batch cannot each do"),
           "keep the state in a buffer and update it in place, or pass it in and return it");
    if (plan_.remarks.size() > before) plan_.remarks.back().concernsState = true;
  }

  /// Whether a Python value comes to hold a size that follows the data, other than by a lifted read.
  bool fixesLength(Node* node) const {
    if (isControlFlow(node) || node->inputs().empty() || !isTensor(node->input(0)) || node->outputs().empty())
      return false;
    const Value* result = node->outputs()[0];
    const bool isFixedCount = node->kind() == prim::ListConstruct || node->kind() == prim::TupleConstruct ||
                              node->kind() == aten::nonzero_numpy || node->kind() == aten::where;
    const auto staysInPython = [&](const torch::jit::Use& use) { return !plan_.rewritten.contains(use.user); };
    return !isTensor(result) && !isFixedCount && dependence_.follows(node->input(0), Source::Length) &&
           dependence_.follows(result, Source::Length) && std::ranges::any_of(result->uses(), staysInPython);
  }

  void reportYields(Block* block) {
    Node* owner = block->owningNode();
    for (size_t i = 0; i < block->outputs().size(); ++i) {
      Value* yielded = block->outputs()[i];
      const size_t conditions = owner != nullptr && owner->kind() == prim::Loop ? 1 : 0;
      if (!isLifted(yielded) || i < conditions) continue;
      if (owner != nullptr && (isLifted(owner->output(i - conditions)) || refusals_.contains(owner))) continue;
      report(yielded->node(), "a Python number made from tensor data is returned", "return torch.tensor(number)");
    }
  }

  const PassContext& context_;
  std::vector<Node*> nodes_;
  Aliases aliases_;
  Dependence dependence_;
  Refusals refusals_;
  LoweringPlan plan_;
  std::vector<Value*> pending_;
  std::set<std::pair<std::string, int>> lines_;
};

}  // namespace

LoweringPlan planLowering(Graph& graph, const PassContext& context) {
  return Planner(graph, context).run();
}

}  // namespace cfopt

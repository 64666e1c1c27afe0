// A result requires a gradient only if the path that was taken gives it a history.
//
//   y = x * w if c else zeros      ->      y, has_history = (x * w, True) if c else (zeros, False)
#include "analysis/gradient_flow.h"
#include "passes/support/emitter.h"
#include "passes/typed/typed.h"

namespace cfopt {
namespace {

class HistoryFlagger {
 public:
  HistoryFlagger(Graph& graph, const std::vector<bool>& isTrained)
      : active_(findActive(graph, isTrained)), surely_(active_) {
    const auto isSure = [&](const Value* value) { return surely_.contains(value); };
    const auto mayLack = [&](const Value* value) {
      if (value->node() == graph.param_node()) return false;
      const std::vector<Value*> choices = outcomesOf(value);
      return choices.empty() ? std::ranges::none_of(gradientSources(value), isSure)
                             : !std::ranges::all_of(choices, isSure);
    };
    // In the order of the graph, so that one sweep settles all but the loops.
    std::vector<const Value*> values;
    for (const Node* node : allNodes(graph.block())) {
      if (node->kind() == prim::Loop) std::ranges::copy(node->blocks()[0]->inputs(), std::back_inserter(values));
      std::ranges::copy(node->outputs(), std::back_inserter(values));
    }
    for (size_t before = 0; std::exchange(before, surely_.size()) != surely_.size();) {
      for (const Value* value : values) {
        if (isSure(value) && mayLack(value)) surely_.erase(value);
      }
    }
    const WithInsertPoint start(graph.param_node()->next());
    constants_ = {graph.insertConstant(false), graph.insertConstant(true)};
  }

  bool isInDoubt(const Value* value) const { return active_.contains(value) && !surely_.contains(value); }

  Value* flagOf(Value* value) {
    if (!isInDoubt(value)) return constants_.at(active_.contains(value) ? 1 : 0);
    if (flags_.contains(value)) return flags_.at(value);
    Node* node = value->node();
    if (const auto carry = carryAt(value)) {
      Node* loop = carry->result->node();
      const size_t slot = addCarry(loop, flagOf(carry->initial), c10::BoolType::get());
      flags_[carry->parameter] = carryOf(loop, slot).parameter;
      flags_[carry->result] = carryOf(loop, slot).result;
      setNext(loop, slot, flagOf(carry->next));
    } else if (node->kind() == prim::If) {
      Value* first = flagOf(node->blocks()[0]->outputs()[value->offset()]);
      Value* second = flagOf(node->blocks()[1]->outputs()[value->offset()]);
      flags_[value] = addResult(node, first, second, c10::BoolType::get());
    } else {
      Value* any = constants_[0];
      for (const Value* source : gradientSources(value))
        any =
            Emitter::before(node).choose(flagOf(const_cast<Value*>(source)), constants_[1], any, c10::BoolType::get());
      flags_[value] = any;
    }
    return flags_.at(value);
  }

 private:
  /// Its choices, but for that of a side that raises.
  static std::vector<Value*> outcomesOf(const Value* value) {
    const auto sides = value->node()->blocks();
    std::vector<Value*> choices = choicesOf(value);
    for (size_t side = value->node()->kind() == prim::If ? sides.size() : 0; side-- > 0;) {
      if (raiseIn(sides[side]) != nullptr) choices.erase(choices.begin() + static_cast<ptrdiff_t>(side));
    }
    return choices;
  }

  const ActiveValues active_;
  ActiveValues surely_;
  std::array<Value*, 2> constants_{};
  std::unordered_map<const Value*, Value*> flags_;
};

}  // namespace

std::vector<size_t> flagHistories(Graph& graph, const std::vector<bool>& isTrained) {
  HistoryFlagger flagger(graph, isTrained);
  std::vector<size_t> flagged;
  for (size_t position = 0; Value* output : graph.outputs().vec()) {
    if (flagger.isInDoubt(output)) {
      flagged.push_back(position);
      graph.registerOutput(flagger.flagOf(output));
    }
    ++position;
  }
  return flagged;
}

}  // namespace cfopt

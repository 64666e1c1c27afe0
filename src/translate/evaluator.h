// A partial evaluator for TorchScript: what is known now is computed by the real operators, and the rest is emitted.
//
// A value is an IValue. Its tensors are stand-ins (see emitter.h), and a leaf may also be a boxed Expr, Absent or
// Refusal. A boxed Refusal is a value that kernels cannot hold, which matters only if something uses it.
#pragma once

#include <set>

#include "translate/call.h"
#include "translate/lists.h"

namespace cfopt::translate {

/// prim::Uninitialized: no path that has it uses it.
struct Absent {};

class Evaluator {
 public:
  /// By a warning's text: the place that is set when the sample reaches it.
  using WarningFlags = std::map<std::string, View>;

  /// With `unrollsEagerly`, loops are unrolled as far as their conditions are known, and by one trip at least.
  Evaluator(Emitter& code, bool unrollsEagerly, const WarningFlags& warnings)
      : code_(code), unrollsEagerly_(unrollsEagerly), warnings_(warnings) {}

  /// Throws Refusal or Raises.
  Stack evaluate(const Block* block, const Stack& parameters = {});

  /// Whether the evaluator may be able to handle the node, whatever its operands. It does not look inside blocks.
  static bool knows(const Node* node);
  /// The `raise` that ends the block on every path through it, or null.
  static const Node* raiseIn(const Block* block);
  /// The text of the node, if it is a warning whose text is a constant.
  static std::optional<std::string> fixedWarning(const Node* node);

 private:
  using Side = c10::function_ref<Stack()>;
  class Carries;

  // evaluator.cpp
  Stack evaluateNode(const Node* node, Stack inputs);
  Stack evaluateContainerOperator(const Node* node, Stack inputs);
  Stack evaluateGradQuery(const Stack& inputs);
  Stack evaluateKnown(const Node* node, Stack inputs);
  IValue elementAt(const Stack& elements, Expr position);

  // branches.cpp
  Stack evaluateIf(const Node* node, const IValue& condition);
  Stack branch(const Node* node, Expr condition, Side ifTrue, Side ifFalse);

  // loops.cpp
  struct LoopState {
    const Node* node;
    IValue trips;
    int64_t index;
    IValue condition;
    Stack carried;
    bool triesRolling = true;
  };
  Stack evaluateLoop(LoopState loop);
  void runOneTrip(LoopState& loop);
  std::optional<Stack> tryRolling(LoopState& loop, bool isEntered);
  std::optional<Stack> roll(const LoopState& loop, Carries& carries, bool& hasExit);

  Emitter& code_;
  bool unrollsEagerly_;
  const WarningFlags& warnings_;
  Lists lists_;
  std::unordered_map<const Value*, IValue> values_;
  std::set<const Value*> changingCarries_;  // Remembered, so that nested loops are not tried again and again.
  std::vector<kernel::Value> counters_;     // Of the rolled loops around the current node.
  int64_t steps_ = 0;
};

/// Throws if `value` is Absent or a boxed Refusal, at any depth.
void requireUsable(const IValue& value);

}  // namespace cfopt::translate

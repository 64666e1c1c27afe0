// The partial evaluator for TorchScript: what is known now is computed by the real operators, and the rest is left in
// the Residue. Running an operator on stand-ins tells its result's type, what that aliases, and whether the call fails.
#pragma once

#include <set>

#include "specialise/bounded/bounds.h"
#include "specialise/lists.h"
#include "specialise/residue.h"

namespace cfopt {

/// Every sample that gets here ends in an error, whose `raise` is in the residue.
struct Raises : std::exception {};

/// On a container, it works whatever the elements are.
bool isContainerOperator(const Node* node);
/// Whether the result's type is the same whatever number is passed.
bool takesAnyNumber(const Node* node, const c10::Argument& formal);
/// The operator that computes what an in-place one stores. For copy_, that of a number.
Symbol pureFormOf(Symbol inPlace);

class Evaluator {
 public:
  /// With `unrollsEagerly`, loops are unrolled as far as their conditions are known, and by one trip at least.
  Evaluator(Residue& residue, const SpecialiseOptions& options, bool unrollsEagerly)
      : residue_(residue), options_(options), unrollsEagerly_(unrollsEagerly) {
    if (options.boundsSizes) bounds_.emplace(*this);
  }

  /// Notes a tensor argument. If the samples share it, it must not be written.
  void receive(const Variable& argument, bool isShared);

  /// Throws Refusal or Raises.
  Stack evaluate(const Block* block, const Stack& parameters = {});
  /// A result of the program, as the reader takes it.
  IValue deliverable(const IValue& result) { return bounds_ ? bounds_->deliverable(result) : result; }

 private:
  using Side = c10::function_ref<Stack()>;
  friend class Bounds;
  class Carries;
  class Merge;

  bool isFor(Reader reader) const { return options_.reader == reader; }

  // evaluator.cpp
  Stack evaluateNode(const Node* node, Stack inputs);
  Stack evaluateFunction(torch::jit::Function& function, const Stack& arguments);
  Stack evaluateContainerOperator(const Node* node, Stack inputs);
  Stack evaluateQuery(const Node* node, Stack inputs);
  Stack evaluateKnown(const Node* node, Stack inputs);
  IValue elementAt(const Stack& elements, const IValue& position);
  /// The node, as it is, in the residue.
  Node* keep(const Node* node, const Stack& inputs);
  /// Leaves nothing in the residue if the node is refused.
  bool tryEvaluating(const Node* node);
  void keepRaisingBlock(const Block* block);
  Node* appendRaise(const std::string& message);
  /// Whether a `raise` says that a function of cf-opt's does not take its operands, rather than the program's error.
  bool raisingRefuses() const { return isInFunction_ && (isFor(Reader::Kernel) || (bounds_ && bounds_->isInRule())); }
  [[noreturn]] void raise(const std::string& message);
  void requireUsable(const IValue& leaf);

  // calls.cpp
  IValue call(Symbol kind, Stack arguments);
  /// The one element of `tensor`, as a number of the type of `model`.
  IValue readAs(const IValue& model, const IValue& tensor);
  /// Takes a new node of the residue, and gives it types or replaces it.
  Stack apply(Node* node, const Stack& given);
  void requireTypable(const Node* node, const Stack& inputs) const;
  Stack probe(Node* node, const Stack& inputs);
  IValue declareResult(Value* value, const IValue& model, const Stack& inputs);
  Stack decompose(torch::jit::Function& function, const Stack& inputs, const Stack& models);
  Stack applyNumberRule(std::string_view name, const Stack& inputs, const Stack& models);

  // grad_modes.cpp
  Stack evaluateNoGradContext(const Node* node, const Stack& inputs);
  Stack evaluateModeQuery(const Node* node, const Stack& inputs);
  /// For what only moves a tensor, which in the original program keeps its history whatever the grad mode is.
  IValue keepingHistory(c10::function_ref<IValue()> move);
  /// Under no_grad, gives the new node detached operands, and gives those.
  Stack detachOperands(Node* node, const Stack& inputs);

  // custom_backward.cpp
  void attachBackward(Node* node, const Stack& inputs);

  // views.cpp
  IValue applyView(Node* node, const Stack& inputs, const at::Tensor& model);
  IValue applySplit(Node* node, const Stack& inputs, const IValue& models);
  IValue evaluateMovingSlice(const Node* node, const Stack& inputs);
  void applyWrite(Node* node, const Stack& inputs);
  IValue listOfElements(const IValue& tensor, const IValue& model);

  // branches.cpp
  Stack branch(const Node* node, const IValue& condition, Side ifTrue, Side ifFalse);
  /// Whether `list`, which is in `values`, has no other name there, and none that is used during or after `node`.
  bool hasOneName(const IValue& list, const Stack& values, const Node* node, bool countsUsesInside) const;

  // loops.cpp
  struct LoopState {
    const Node* node;
    IValue trips;
    int64_t index;
    IValue condition;
    Stack carried;
    bool triesRolling = true;
    Stack grownLists;           // The last values of `carried` are their rows.
    std::set<size_t> ownLists;  // The places in `carried` whose list has no other name, so that a trip may change it.
  };
  Stack evaluateLoop(LoopState loop);
  void runOneTrip(LoopState& loop);
  std::optional<Stack> tryRolling(LoopState& loop, bool isEntered);
  std::optional<Stack> rollWithLists(LoopState loop, bool& hasExit);
  /// Null if the trial has shown that it assumed too much, or has added to `changedLists`.
  std::optional<Stack> roll(LoopState& loop, Carries& carries, bool& hasExit, Stack& changedLists);
  bool mayBound(const LoopState& loop) const;
  /// How many trips are left at most, as far as the latest trial tells.
  std::optional<int64_t> mostTrips(const LoopState& loop) const;

  Residue& residue_;
  const SpecialiseOptions& options_;
  bool unrollsEagerly_;
  const bool callerRecords_ = at::GradMode::is_enabled();
  bool isGradEnabled_ = callerRecords_;
  bool differentiates_ = options_.differentiates;  // Or else the program has begun to do so itself.
  bool hasTrainableArgument_ = false;
  bool hasGpu_ = false;        // An argument is really on one.
  bool isInFunction_ = false;  // One of cf-opt's own.
  Lists lists_;
  std::optional<Bounds> bounds_;
  std::unordered_map<const Value*, IValue> values_;
  std::set<const c10::StorageImpl*> sharedStorages_;
  std::set<const Value*> changingCarries_;  // Remembered, so that nested loops are not tried again and again.
  Stack counters_;                          // Of the rolled loops around the current node.
  int64_t steps_ = 0;
};

}  // namespace cfopt

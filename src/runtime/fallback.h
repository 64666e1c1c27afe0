// The ways to run a batch that is not one kernel, short of the interpreter. Each either gives the answer or gives up
// having done nothing that the caller could see.
#pragma once

#include "cfopt/vmap.h"
#include "runtime/executor.h"

namespace cfopt {

/// Made for one program and the flags among its attributes, such as `training`, which often rule out every effect.
class Fallback {
 public:
  /// What tells apart the calls that need different Fallbacks.
  static std::string keyFor(c10::ArrayRef<IValue> arguments, size_t firstAttribute);
  Fallback(Graph& graph, c10::ArrayRef<IValue> arguments, size_t firstAttribute, bool fastmath);

  /// Why the samples must run one after another, if they must.
  std::optional<std::string> needsOrder(c10::ArrayRef<IValue> arguments) const;
  bool writesOverlap(c10::ArrayRef<IValue> arguments) const;
  bool drawsRandomNumbers() const { return drawsRandomNumbers_; }
  /// Whether the program takes gradients itself.
  bool differentiates() const { return differentiates_; }

  /// Of the normalised graph.
  const Plan& plan() const { return *plan_; }
  /// Whether autograd may record its steps.
  bool planKeepsGradients() const { return !hasLostGradModes_ && plan_->mayRecordKernels(); }
  const Rerun& rerun() const { return *rerun_; }
  /// Runs a batch by the plan of its typed graph, or else by that one. Throws as `execute` does.
  IValue runSteps(c10::ArrayRef<IValue> arguments, int64_t samples, Trace& trace) const;

  /// The arguments, with a copy of each batched tensor that the program may write.
  Stack withScratchCopies(c10::ArrayRef<IValue> arguments) const;
  /// Makes the writes to those copies seen.
  void copyBack(c10::ArrayRef<IValue> arguments, c10::ArrayRef<IValue> copies) const;

 private:
  GraphPtr graph_;
  std::vector<bool> isWritten_;  // By input.
  std::optional<std::string> orderedEffect_;
  std::optional<std::string> orderedGradient_;
  bool drawsRandomNumbers_ = false;
  bool differentiates_ = false;
  bool hasLostGradModes_ = false;  // In the plan.
  std::shared_ptr<const Rerun> rerun_;
  std::optional<Plan> plan_;
  std::optional<SignatureCache<TypedPlan>> typedPlans_;
};

}  // namespace cfopt

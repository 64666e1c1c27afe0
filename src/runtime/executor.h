// Runs a graph that is not one kernel: kernels for the steps that translate, ATen for the rest, and each side of a
// branch or trip of a loop on the samples that take it, alone.
#pragma once

#include "runtime/plan.h"
#include "runtime/rows.h"

namespace cfopt {

/// What the steps of one call did.
class Trace {
 public:
  void add(const Step& step, int64_t samples);
  void addRefusal(const Step& kernel, const Refusal& refusal);
  /// One line for each step.
  std::string str(bool isSingle) const;

  std::shared_ptr<const void> planOwner;  // If the plan would not outlive this otherwise.

 private:
  struct Entry {
    size_t order = 0;
    int64_t runs = 0;
    int64_t samples = 0;
  };
  std::unordered_map<const Step*, Entry> entries_;
  std::unordered_map<const Node*, std::string> reasons_;
};

/// Arguments and results have Batched leaves, unless the plan is for a single sample. No gradients flow.
///
/// For a batch, it throws Refusal, or SampleFailed for some sample that fails, which need not be the lowest. For a
/// single sample it throws the program's own errors.
Stack execute(const Plan& plan, c10::ArrayRef<IValue> arguments, int64_t samples, Trace& trace);
/// What is to be stored to the arguments that the program writes follows its outputs.
Stack execute(const TypedPlan& plan, c10::ArrayRef<IValue> arguments, int64_t samples, Trace& trace);

}  // namespace cfopt

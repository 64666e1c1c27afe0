// The passes, in the order of passes/pipeline.cpp. Each is one file named after it, whose head gives the rule.
// Every pass leaves a graph that runs, and that gives the original's answer for one sample.
#pragma once

#include "cfopt/lower.h"
#include "support/jit.h"

namespace cfopt {

struct PassContext {
  Target target = Target::Vmap;
  Strategy strategy = Strategy::Auto;
  bool forExport = false;       // The graph goes to torch.export, whose loops carry only tensors.
  bool hasFixedShapes = false;  // Export has one for each argument, so errors of shape show before it runs.
  bool forRuntime = false;      // It goes to cfopt.vmap's own interpreter, which takes `.data` of a batch.
  bool takesOriginals = true;   // Of functions that were lowered before, rather than their lowered code.
  bool dropsDraws = true;       // Those that an executor would skip. Once that is done, every draw that is left counts.
  bool lifted = false;          // Something that depends on data is being lowered.
  bool changed = false;         // Some pass did more than normalise.
  std::vector<Remark> remarks;

  bool tracing() const { return target == Target::Trace; }
};

void inlineCalls(const GraphPtr& graph, PassContext& context);
void expandOperators(const GraphPtr& graph, PassContext& context);
void countersAsData(const GraphPtr& graph, PassContext& context);
void simplify(const GraphPtr& graph, PassContext& context);
void hoistPastRaises(const GraphPtr& graph, PassContext& context);
void dissolveLists(const GraphPtr& graph, PassContext& context);
void splitAggregates(const GraphPtr& graph, PassContext& context);
void splitMergedAliases(const GraphPtr& graph, PassContext& context);

void sinkIntoBranches(const GraphPtr& graph, PassContext& context);
void mergeOutsideNoGrad(const GraphPtr& graph, PassContext& context);
void raisesAsChecks(const GraphPtr& graph, PassContext& context);
void loopsAsWhile(const GraphPtr& graph, PassContext& context);
void rereadDataViews(const GraphPtr& graph, PassContext& context);
void liftNumbers(const GraphPtr& graph, PassContext& context);
void replaceOpaqueOperators(const GraphPtr& graph, PassContext& context);
void batchFreshTensors(const GraphPtr& graph, PassContext& context);
void copySavedOperands(const GraphPtr& graph, PassContext& context);
void keepUnusedDraws(const GraphPtr& graph, PassContext& context);
void chooseStrategy(const GraphPtr& graph, PassContext& context);
void writesAsResults(const GraphPtr& graph, PassContext& context);
void lowerToSelects(const GraphPtr& graph, PassContext& context);
void outlineRegions(const GraphPtr& graph, PassContext& context);
void checksAsRaises(const GraphPtr& graph, PassContext& context);
void promoteOperands(const GraphPtr& graph, PassContext& context);
void prepareForSaving(const GraphPtr& graph, PassContext& context);

}  // namespace cfopt

#include "passes/pipeline.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/frontend/schema_matching.h>

#include <algorithm>
#include <ostream>
#include <span>

#include "cfopt/error.h"
#include "passes/passes.h"
#include "passes/support/cleanup.h"
#include "passes/support/emitter.h"

namespace cfopt {
namespace {

enum Stage : uint8_t { kNormalise = 1, kVmap = 2, kTrace = 4, kExport = 8, kOriginal = 16 };
constexpr uint8_t kFunctional = kTrace | kExport;
constexpr uint8_t kLowering = kVmap | kFunctional;
constexpr uint8_t kAlways = kNormalise | kLowering;

struct Pass {
  const char* name;
  void (*run)(const GraphPtr&, PassContext&);
  uint8_t stages;
};

constexpr Pass kPipeline[] = {
    {"inline-calls", inlineCalls, kAlways | kOriginal},
    {"expand-operators", expandOperators, kAlways | kOriginal},
    {"counters-as-data", countersAsData, kExport},
    {"simplify", simplify, kAlways | kOriginal},
    {"hoist-past-raises", hoistPastRaises, kAlways},
    {"dissolve-lists", dissolveLists, kAlways},      // First, as a list that was appended to then has a fixed length.
    {"split-aggregates", splitAggregates, kAlways},  // Merges now hold only tensors and numbers, where they can.
    {"split-merged-aliases", splitMergedAliases, kAlways},

    {"sink-into-branches", sinkIntoBranches, kLowering},
    {"merge-outside-no-grad", mergeOutsideNoGrad, kLowering},  // After sinking, which moves nothing across a `with`.
    {"raises-as-checks", raisesAsChecks, kLowering},  // Before lifting, which takes the numbers in their messages.
    {"loops-as-while", loopsAsWhile, kLowering},      // A trip count is then one more condition to lift.
    {"reread-data-views", rereadDataViews, kLowering},
    {"lift-numbers", liftNumbers, kLowering},  // Decides what is lowered, and reports what is not.
    {"replace-opaque-operators", replaceOpaqueOperators, kLowering},
    {"batch-fresh-tensors", batchFreshTensors, kVmap | kTrace},
    {"copy-saved-operands", copySavedOperands, kVmap},
    {"keep-unused-draws", keepUnusedDraws, kVmap | kTrace},
    {"choose-strategy", chooseStrategy, kFunctional},
    {"writes-as-results", writesAsResults, kFunctional},  // Before selects, which mask the stores that it adds.
    {"lower-to-selects", lowerToSelects, kLowering},
    {"checks-as-raises", checksAsRaises, kVmap},  // After selects, which mask the checks.
    {"promote-operands", promoteOperands, kVmap},
    {"outline-regions", outlineRegions, kTrace},
    {"prepare-for-saving", prepareForSaving, kVmap | kTrace},
};

Stage stageOf(Target target) {
  return target == Target::Vmap ? kVmap : kTrace;
}

std::vector<Pass> passesOf(Stage stage) {
  auto passes = kPipeline | std::views::filter([&](const Pass& pass) { return pass.stages & stage; });
  return {passes.begin(), passes.end()};
}

std::vector<Pass> passesNamed(const std::vector<std::string>& names, Target target) {
  const std::vector<Pass> known = passesOf(stageOf(target));
  std::vector<Pass> passes;
  for (const std::string& name : names) {
    const auto found = std::ranges::find_if(known, [&](const Pass& pass) { return pass.name == name; });
    if (found == known.end()) {
      throw Error("this target has no pass called `" + name + "`; its passes are " +
                  c10::Join(", ", passNames(target)));
    }
    passes.push_back(*found);
  }
  return passes;
}

LoweredGraph runPasses(Graph& original, std::span<const Pass> passes, PassContext context,
                       std::ostream* printAfterAll = nullptr, PassTimes* times = nullptr,
                       std::function<GraphPtr(const GraphPtr&)> refine = {}) {
  static const bool verifies = std::getenv("CFOPT_VERIFY_PASSES") != nullptr;
  GraphPtr graph = original.copy();
  for (const Pass& pass : passes) {
    if (refine && (pass.run == outlineRegions || pass.run == prepareForSaving))
      graph = std::exchange(refine, nullptr)(graph);
    const auto start = std::chrono::steady_clock::now();
    pass.run(graph, context);
    if (times != nullptr) (*times)[pass.name] += std::chrono::steady_clock::now() - start;
    if (printAfterAll != nullptr) *printAfterAll << "# After " << pass.name << '\n' << *graph << '\n';
    if (verifies) graph->lint();
  }
  return {graph, std::move(context.remarks), context.changed};
}

}  // namespace

std::vector<std::string> passNames(Target target) {
  return c10::fmap(passesOf(stageOf(target)), [](const Pass& pass) { return std::string(pass.name); });
}

Graph& graphOf(torch::jit::Function& function) {
  function.ensure_defined();
  return *torch::jit::toGraphFunction(function).graph();
}

GraphPtr normalisedGraph(torch::jit::Function& function, Operators operators) {
  std::vector<Pass> passes = passesOf(kNormalise);
  if (operators == Operators::Keep) std::erase_if(passes, [](const Pass& pass) { return pass.run == expandOperators; });
  return runPasses(graphOf(function), passes, {}).graph;
}

LoweredGraph lowerGraph(Graph& graph, const LowerOptions& options, PassTimes* times,
                        const std::function<GraphPtr(const GraphPtr&)>& refine) {
  if (options.target == Target::Vmap && options.strategy == Strategy::Functional) {
    throw Error("the vmap target writes stock operators only, so it cannot be functional; use the trace target");
  }
  const auto passes = options.passes ? passesNamed(*options.passes, options.target) : passesOf(stageOf(options.target));
  const PassContext context{
      .target = options.target, .strategy = options.strategy, .changed = options.passes.has_value()};
  return runPasses(graph, passes, context, options.printAfterAll, times, refine);
}

GraphPtr originalGraph(torch::jit::Function& function) {
  return runPasses(graphOf(function), passesOf(kOriginal), {}).graph;
}

// The original is a function apart, since libtorch takes quadratic time to load the variables of one long block.
void attachOriginal(Graph& lowered, torch::jit::Function& original, torch::jit::CompilationUnit& unit) {
  const GraphPtr kept = originalGraph(original);
  PassContext context;
  for (const auto pass : {keepUnusedDraws, prepareForSaving}) pass(kept, context);
  const auto owner = kept->inputs().empty() ? nullptr : kept->inputs()[0]->type()->cast<c10::ClassType>();
  const bool isMethod = owner != nullptr && owner->is_module();
  const c10::QualifiedName name(isMethod ? *owner->name() : "__torch__",
                                kOriginalPrefix + (isMethod ? original.name() : "function"));
  torch::jit::Function* function = isMethod ? owner->findMethod(name.name()) : nullptr;
  if (function == nullptr) function = unit.create_function(name, kept, /*shouldMangle=*/!isMethod);
  if (isMethod && !owner->hasMethod(name.name())) owner->addMethod(function);
  const Emitter emit = Emitter::atStart(lowered.block(), lowered.return_node());
  const WithInsertPoint place(emit.branch(emit.helper("wants_original", {}))->blocks()[0]);
  const torch::jit::MatchedSchema call{lowered.inputs().vec(), {function->getSchema().returns()[0].type()}};
  isMethod ? lowered.insertMethodCall(name.name(), call) : lowered.insertFunctionCall(function, call);
}

LoweredGraph lowerFunction(torch::jit::Function& function, torch::jit::CompilationUnit& unit,
                           const LowerOptions& options, PassTimes* times) {
  LoweredGraph lowered = lowerGraph(graphOf(function), options, times);
  if (lowered.changed) attachOriginal(*lowered.graph, function, unit);
  return lowered.changed ? lowered : LoweredGraph{graphOf(function).copy(), lowered.remarks};
}

LoweredGraph selectGraph(Graph& graph) {
  return runPasses(graph, passesOf(kVmap), {.forRuntime = true});
}

void mendForVmap(const GraphPtr& graph) {
  PassContext context;
  promoteOperands(graph, context);
  if (context.changed) inlineAllCalls(*graph);
}

LoweredGraph functionalGraph(Graph& graph, bool hasFixedShapes) {
  LoweredGraph lowered = runPasses(graph, passesOf(kExport),
                                   {.target = Target::Trace, .forExport = true, .hasFixedShapes = hasFixedShapes});
  inlineAllCalls(*lowered.graph);
  return lowered;
}

}  // namespace cfopt

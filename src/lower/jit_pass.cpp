// Registers the pipeline with libtorch's pass manager.
#include "cfopt/jit_pass.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/pass_manager.h>
#include <torch/csrc/jit/runtime/profiling_record.h>

#include "passes/pipeline.h"
#include "passes/support/cleanup.h"

namespace cfopt {
namespace {

struct Registration {
  std::mutex mutex;
  size_t guards = 0;
  torch::jit::GraphPassNameType pass = 0;
  size_t profiledRuns = 0;
} state;

void lowerForExecutor(GraphPtr& graph) {
  const GraphPtr plain = graph->copy();
  torch::jit::ProfilingRecord::removeProfileCounter(plain->block());
  torch::jit::ProfilingRecord::removeProfilingNodes(plain->block());
  LoweredGraph lowered = lowerGraph(*plain);
  for (const Remark& remark : lowered.remarks) TORCH_WARN("cf-opt: not lowered: ", remark.str());
  if (!lowered.changed) return;
  inlineAllCalls(*lowered.graph);
  graph = std::move(lowered.graph);
}

}  // namespace

JitPass::JitPass() {
  const std::lock_guard lock(state.mutex);
  if (state.guards++ > 0) return;
  // Custom passes run after the profiled calls, which vmap would already have refused.
  state.profiledRuns = torch::jit::getNumProfiledRuns().exchange(0);
  state.pass = torch::jit::registerPrePass(lowerForExecutor);
}

JitPass::~JitPass() {
  const std::lock_guard lock(state.mutex);
  if (--state.guards > 0) return;
  torch::jit::clearPrePass(state.pass);
  torch::jit::getNumProfiledRuns() = state.profiledRuns;
}

void forgetPlans(torch::jit::Function& function) {
  if (!function.isGraphFunction()) return;
  try {
    torch::jit::toGraphFunction(function).get_executor().debugFlushCompilationCache();
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the simple executor of a lowered model runs no passes.
  }
}

void forgetPlans(const torch::jit::Module& module) {
  for (torch::jit::Function* method : module.type()->methods()) forgetPlans(*method);
}

}  // namespace cfopt

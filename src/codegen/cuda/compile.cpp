// Plan, emit LLVM IR, link libdevice, generate PTX, and cache it.
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/ScopedPrinter.h>

#include <fmt/format.h>

#include "cfopt/error.h"
#include "codegen/cache.h"
#include "codegen/cuda/grid.h"
#include "codegen/cuda/libdevice.h"
#include "codegen/target.h"
#include "kernel/print.h"
#include "support/per_process.h"

namespace cfopt::codegen {
namespace {

/// Before sm_70, the threads of a warp cannot wait for each other.
CudaOptions fittedTo(CudaOptions options) {
  constexpr int kOldest = 32, kOldestThatRefills = 70;
  int generation = 0;
  llvm::StringRef(options.architecture).drop_until(llvm::isDigit).consumeInteger(10, generation);
  if (generation < kOldest)
    throw Error("kernels need sm_32 or later, and " + options.architecture + " is older; try sm_80 or sm_90");
  if (generation < kOldestThatRefills) options.refills = false;
  return options;
}

struct DeviceModule {
  DeviceModule(const kernel::Kernel& kernel, const CudaOptions& options)
      : target(Target::gpu(options.architecture)), plan(planForCuda(kernel, fittedTo(options))) {
    target.configure(module);
    requireFunctionName(options.name);
    emitDeviceFunction(module, plan, options.name);
    linkLibdevice(module, options.toolkits);
    target.optimise(module);
  }

  Target target;
  DevicePlan plan;
  llvm::LLVMContext context;
  llvm::Module module{"kernel", context};
};

}  // namespace

CudaProgram compileForCuda(const kernel::Kernel& kernel, const CudaOptions& options) {
  auto& compiled = perProcess<MemoryCache<Artifact>>();
  const auto choice = [](std::optional<bool> forced) { return forced ? static_cast<int>(*forced) : -1; };
  const std::string key =
      cacheKey(fmt::format("{} {} {} {} {} {}\n{}", options.architecture, options.fastmath, choice(options.refills),
                           choice(options.spreads), options.hasFewSamples, options.name, print(kernel)));
  const auto build = [&]() -> Artifact {
    DeviceModule built(kernel, options);
    const DevicePlan& plan = built.plan;
    // The launch code reads this line, so that the PTX is all it needs.
    const std::string heading = fmt::format(
        "// cf-opt launch 2: name {} buffers {} threads {} checks {:d} refills {:d} persistent {:d} scratch {} "
        "samples {}\n",
        options.name, callersBuffers(kernel).size(), plan.threads, plan.checks, plan.refilledLoop.has_value(),
        plan.isPersistent(), plan.scratchBytes, plan.samplesInBlock());
    return {heading + built.target.assembly(built.module), plan.explanation};
  };
  const auto artifact =
      compiled.get(key, [&] { return std::make_shared<const Artifact>(throughDiskCache(key, build)); });
  return {artifact->code, artifact->notes};
}

std::string emitCudaLlvm(const kernel::Kernel& kernel, const CudaOptions& options) {
  return llvm::to_string(DeviceModule(kernel, options).module);
}

}  // namespace cfopt::codegen

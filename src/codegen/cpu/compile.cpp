// The functions of codegen/cpu.h: plan, emit LLVM IR, generate code, and cache it.
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/Module.h>
#include <llvm/Support/ScopedPrinter.h>

#include <fmt/format.h>
#include <sstream>

#include "cfopt/error.h"
#include "codegen/cache.h"
#include "codegen/cpu/c_function.h"
#include "codegen/cpu/control.h"
#include "codegen/loader.h"
#include "codegen/target.h"
#include "kernel/print.h"
#include "support/per_process.h"

namespace cfopt::codegen {
namespace {

VectorUnit vectorUnitOf(const Target& target) {
  const bool isAvx512 = target.has("avx512dq") && target.has("avx512bw") && target.has("avx512vl");
  const int narrowerBytes = target.has("avx2") ? 32 : 16;
  return {target.name(), isAvx512 ? 64 : narrowerBytes, target.has("avx2"), isAvx512};
}

struct CpuModule {
  CpuModule(const kernel::Kernel& kernel, const Target& target, const CpuOptions& options)
      : plan(planForCpu(kernel, vectorUnitOf(target), options)) {
    target.configure(module);
    entry = emitEntry(module, plan);
  }

  Plan plan;
  llvm::LLVMContext context;
  llvm::Module module{"kernel", context};
  llvm::Function* entry;
};

std::string describe(const CpuOptions& options) {
  const auto choice = [](std::optional<bool> forced) { return forced ? static_cast<int>(*forced) : -1; };
  return fmt::format("{} {} {} {} {} {} {}", options.fastmath, options.isSingle, options.lanes, options.vectorBytes,
                     choice(options.maskRegisters), choice(options.packSurvivors), choice(options.spreadElements));
}

}  // namespace

CpuKernel::CpuKernel(const kernel::Kernel& kernel, const std::string& object, const std::string& notes)
    : buffers_(callersBuffers(kernel)), entry_(loadObject(object, kEntryName)) {
  std::istringstream stream(notes);
  stream >> traits_.samples >> traits_.sampleCost >> traits_.fewestSamples >> traits_.bulkTrips >> std::ws;
  std::getline(stream, explanation_, '\0');
}

std::shared_ptr<const CpuKernel> compileForCpu(const kernel::Kernel& kernel, const CpuOptions& options) {
  auto& loaded = perProcess<MemoryCache<CpuKernel>>();
  const Target target = Target::cpu(options.cpu);
  for (const char* feature : {"sse4.2", "avx", "avx2", "fma", "bmi2", "avx512f", "avx512vbmi2"}) {
    if (!options.cpu.empty() && target.has(feature) && !Target::cpu("").has(feature)) {
      throw Error("this machine cannot run code for " + options.cpu + ", which uses " + feature +
                  "; leave the CPU unnamed");
    }
  }
  const std::string key = cacheKey(target.identity() + "\n" + describe(options) + "\n" + print(kernel));
  return loaded.get(key, [&] {
    const Artifact artifact = throughDiskCache(key, [&]() -> Artifact {
      CpuModule built(kernel, target, options);
      const auto& [samples, sampleCost, fewestSamples, bulkTrips] = built.plan.traits;
      return {target.object(built.module),
              fmt::format("{} {} {} {}\n{}", samples, sampleCost, fewestSamples, bulkTrips, built.plan.explanation)};
    });
    return std::make_shared<const CpuKernel>(kernel, artifact.code, artifact.notes);
  });
}

std::string emitForCpu(const kernel::Kernel& kernel, CpuFormat format, const std::string& name,
                       const CpuOptions& options) {
  const Target target = Target::cpu(options.cpu);
  CpuModule built(kernel, target, options);
  emitCFunction(*built.entry, kernel, name);
  if (format == CpuFormat::Llvm) return llvm::to_string(built.module);
  return format == CpuFormat::Assembly ? target.assembly(built.module) : target.object(built.module);
}

}  // namespace cfopt::codegen

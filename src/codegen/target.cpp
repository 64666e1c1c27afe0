#include "codegen/target.h"

#include <llvm/CodeGen/Passes.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include <mutex>
#include <set>

#include "cfopt/error.h"

namespace cfopt::codegen {
namespace {

constexpr const char* kGpuTriple = "nvptx64-nvidia-cuda";
constexpr const char* kKeepsOrder = "cfopt.keeps_order";
constexpr size_t kMostBlocksToShare = 400;

const llvm::Target& lookUp(const llvm::Triple& triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (target == nullptr) throw Error("LLVM cannot generate code for " + triple.str() + ": " + problem);
  return *target;
}

bool isKnown(const std::string& tripleName, const std::string& processor) {
  const llvm::Triple triple(tripleName);
  const std::unique_ptr<llvm::MCSubtargetInfo> generic(lookUp(triple).createMCSubtargetInfo(triple, "", ""));
  return generic->isCPUStringValid(processor);
}

std::string hostFeatures() {
  std::set<std::string> sorted;
  for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
    sorted.insert((feature.second ? "+" : "-") + feature.first().str());
  }
  return llvm::join(sorted, ",");
}

void runPipeline(llvm::TargetMachine& machine, llvm::Module& module, llvm::OptimizationLevel level) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder passes(&machine);
  passes.registerModuleAnalyses(modules);
  passes.registerCGSCCAnalyses(callGraph);
  passes.registerFunctionAnalyses(functions);
  passes.registerLoopAnalyses(loops);
  passes.crossRegisterProxies(loops, functions, callGraph, modules);
  passes.buildPerModuleDefaultPipeline(level).run(module, modules);
}

/// LLVM's passes for machine code, less those that do not suit the module.
class FittedPasses final : public llvm::legacy::PassManager {
 public:
  explicit FittedPasses(const llvm::Module& module) {
    if (module.getModuleFlag(kKeepsOrder) != nullptr)
      skipped_ = {&llvm::MachineSinkingLegacyID, &llvm::MachineSchedulerID};
    // These keep each constant live across the whole function, and allocating registers then takes quadratic time.
    if (llvm::any_of(module, [](const llvm::Function& function) { return function.size() > kMostBlocksToShare; }))
      skipped_.insert({&llvm::MachineCSELegacyID, &llvm::EarlyMachineLICMID});
  }

  void add(llvm::Pass* pass) override { skipped_.contains(pass->getPassID()) ? delete pass : PassManager::add(pass); }

 private:
  std::set<llvm::AnalysisID> skipped_;
};

}  // namespace

Target::Target(const std::string& triple, const std::string& name, const std::string& features) {
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  const llvm::Triple parsed(triple);
  machine_.reset(lookUp(parsed).createTargetMachine(parsed, name, features, options, llvm::Reloc::PIC_));
}

Target Target::cpu(const std::string& name) {
  const std::string triple = llvm::sys::getProcessTriple();
  if (name.empty() || name == "native") {
    static const std::string host = llvm::sys::getHostCPUName().str(), features = hostFeatures();
    return {triple, host, features};
  }
  if (isKnown(triple, name)) {
    if (Target target(triple, name, ""); target.has("64bit")) return target;
  }
  throw Error("'" + name + "' is not a 64-bit CPU that LLVM knows; try x86-64-v3, znver3 or skylake-avx512");
}

Target Target::gpu(const std::string& architecture) {
  if (isKnown(kGpuTriple, architecture)) return {kGpuTriple, architecture, ""};
  throw Error("'" + architecture + "' is not a GPU architecture that LLVM knows; try sm_80 or sm_90");
}

bool Target::has(const std::string& feature) const {
  return machine_->getMCSubtargetInfo()->checkFeatures("+" + feature);
}

std::string Target::identity() const {
  return name() + " " + machine_->getTargetFeatureString().str();
}

std::string Target::name() const {
  return machine_->getTargetCPU().str();
}

void Target::configure(llvm::Module& module) const {
  module.setTargetTriple(machine_->getTargetTriple());
  module.setDataLayout(machine_->createDataLayout());
}

void Target::optimise(llvm::Module& module) const {
  runPipeline(*machine_, module, llvm::OptimizationLevel::O2);
}

void Target::lowerCoroutines(llvm::Module& module) const {
  runPipeline(*machine_, module, llvm::OptimizationLevel::O0);
}

std::string Target::generate(llvm::Module& module, bool binary) const {
  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  if (llvm::verifyModule(module, &stream)) throw std::logic_error("invalid LLVM IR: " + output.str().str());
  FittedPasses passes(module);
  const auto type = binary ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile;
  if (machine_->addPassesToEmitFile(passes, stream, nullptr, type)) throw std::logic_error("LLVM cannot emit this");
  passes.run(module);
  return output.str().str();
}

void keepInstructionOrder(llvm::Module& module) {
  module.setModuleFlag(llvm::Module::Override, kKeepsOrder, 1);
}

void requireFunctionName(const std::string& name) {
  const auto isAllowed = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  if (name.empty() || llvm::isDigit(name[0]) || !llvm::all_of(name, isAllowed)) {
    throw Error("'" + name + "' cannot name a function; use letters, digits and underscores");
  }
}

}  // namespace cfopt::codegen

#include "codegen/cuda/libdevice.h"

#include <llvm/IRReader/IRReader.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/Program.h>
#include <llvm/Support/SourceMgr.h>

#include "cfopt/error.h"

namespace cfopt::codegen {
namespace {

std::filesystem::path findLibdevice(std::vector<std::filesystem::path> toolkits) {
  if (const char* chosen = std::getenv("CFOPT_LIBDEVICE")) return chosen;
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}) {
    if (const char* folder = std::getenv(variable)) toolkits.emplace_back(folder);
  }
  if (const auto assembler = llvm::sys::findProgramByName("ptxas")) {
    toolkits.push_back(std::filesystem::path(*assembler).parent_path().parent_path());
  }
  toolkits.insert(toolkits.end(), {"/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"});
  for (const std::filesystem::path& toolkit : toolkits) {
    for (const char* folder : {"nvvm/libdevice", "lib"}) {  // The second is Triton's.
      std::filesystem::path file = toolkit / folder / "libdevice.10.bc";
      if (std::error_code ignored; std::filesystem::is_regular_file(file, ignored)) return file;
    }
  }
  throw Error(
      "math functions in a CUDA kernel need NVIDIA's libdevice.10.bc, which was not found; install the CUDA toolkit or "
      "conda-forge's cuda-nvvm-tools, or set CFOPT_LIBDEVICE to the file");
}

}  // namespace

void linkLibdevice(llvm::Module& module, const std::vector<std::filesystem::path>& toolkits) {
  std::vector<std::string> needed;
  for (const llvm::Function& function : module) {
    if (function.isDeclaration() && function.getName().starts_with("__nv_")) needed.push_back(function.getName().str());
  }
  if (needed.empty()) return;
  const std::string file = findLibdevice(toolkits).string();
  const auto refuse = [&](const std::string& cause) {
    return Error("cannot use " + file + " as libdevice: " + cause +
                 "; set CFOPT_LIBDEVICE to NVIDIA's libdevice.10.bc");
  };
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> library = llvm::getLazyIRFileModule(file, problem, module.getContext());
  if (library == nullptr) throw refuse(problem.getMessage().str());
  for (const std::string& name : needed) {
    if (library->getFunction(name) == nullptr) throw refuse("it has no " + name);
  }
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded))
    throw refuse("it does not link");
  for (llvm::Function& function : module) {
    if (function.isDeclaration() || function.getCallingConv() == llvm::CallingConv::PTX_Kernel) continue;
    function.setLinkage(llvm::Function::InternalLinkage);
  }
}

}  // namespace cfopt::codegen

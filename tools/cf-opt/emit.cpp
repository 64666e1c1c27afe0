#include <iostream>

#include "cfopt/archive.h"
#include "cfopt/error.h"
#include "codegen/cpu.h"
#include "codegen/cuda.h"
#include "kernel/optimise.h"
#include "kernel/print.h"
#include "runtime/cuda/launcher.h"
#include "runtime/whole_kernel.h"
#include "support/files.h"
#include "support/progress.h"
#include "tools/cf-opt/command.h"
#include "tools/cf-opt/spec.h"

namespace cfopt::tool {
namespace {

struct EmitFlags {
  std::string model, spec, inDims, target = "cpu", architecture, format = "kernel", output = "-", name = "cfopt_kernel";
  bool fastmath = false, backward = false;
};

const std::map<std::string, codegen::CpuFormat> kCpuFormats = {
    {"llvm", codegen::CpuFormat::Llvm}, {"asm", codegen::CpuFormat::Assembly}, {"object", codegen::CpuFormat::Object}};

/// Gives each tensor that `dims` names a batch dimension, so that samples lie end to end.
void addBatchDimension(std::vector<c10::IValue>& arguments, const BatchDims& dims) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::optional<int64_t> dim = dims.elements && i < dims.elements->size() ? (*dims.elements)[i].dim : dims.dim;
    if (dim.value_or(0) != 0) throw Error("--in-dims takes only 0 and none here, since samples lie one after another");
    if (dim && arguments[i].isTensor()) arguments[i] = arguments[i].toTensor().unsqueeze(0);
  }
}

std::string textForCpu(const kernel::Kernel& kernel, const EmitFlags& flags) {
  if (!kCpuFormats.contains(flags.format)) throw Error("--format " + flags.format + " needs --target cuda");
  return codegen::emitForCpu(kernel, kCpuFormats.at(flags.format), flags.name,
                             {.cpu = flags.architecture, .fastmath = flags.fastmath});
}

std::string textForCuda(const kernel::Kernel& kernel, const EmitFlags& flags) {
  codegen::CudaOptions options{.fastmath = flags.fastmath, .name = flags.name, .toolkits = toolkitsBesideTorch()};
  if (!flags.architecture.empty()) options.architecture = flags.architecture;
  if (flags.format == "ptx") return compileForCuda(kernel, options).ptx;
  if (flags.format == "llvm") return emitCudaLlvm(kernel, options);
  if (flags.format == "simulation") return emitCudaSimulation(kernel, options);
  throw Error("--format " + flags.format + " needs --target cpu; for CUDA, use ptx");
}

ExitCode runEmit(const EmitFlags& flags, const std::string& method) {
  const bool isCuda = flags.target == "cuda", isObject = !isCuda && flags.format == "object";
  const auto header = std::filesystem::path(flags.output).replace_extension(".h");
  if (isObject && (flags.output == "-" || header == flags.output)) {
    throw Error("--format object writes FILE.o and FILE.h; name the first with -o");
  }
  if (flags.backward && (flags.format == "object" || flags.format == "graph"))
    throw Error("--backward does not go with --format " + flags.format + "; use kernel, llvm, asm or ptx");
  std::vector<c10::IValue> arguments = parseSpec(flags.spec);
  const BatchDims dims = parseInDims(flags.inDims);
  addBatchDimension(arguments, dims);
  std::optional<ProgressLine> progress(std::in_place);
  reportProgress("compiling " + flags.model);
  const torch::jit::Module module = loadArchive(flags.model).module;
  const std::string name = method.empty() ? "forward" : method;
  const c10::DeviceType device = isCuda ? c10::kCUDA : c10::kCPU;
  const auto kernelOf = flags.backward ? wholeBackwardKernel : wholeKernel;
  const kernel::Kernel kernel =
      flags.format == "graph" ? kernel::Kernel() : kernelOf(module, name, arguments, dims, device);
  const std::string text = flags.format == "graph"    ? typedGraphText(module, name, arguments, dims, device)
                           : flags.format == "kernel" ? kernel::print(kernel::optimise(kernel))
                                                      : (isCuda ? textForCuda : textForCpu)(kernel, flags);
  progress.reset();
  if (flags.output == "-") {
    std::cout << text;
  } else {
    writeAtomically(flags.output, text);
  }
  if (isObject) writeAtomically(header, codegen::emitCHeader(kernel, flags.name));
  return kDone;
}

}  // namespace

void addEmitCommand(CLI::App& app) {
  auto flags = std::make_shared<EmitFlags>();
  CLI::App* command = addCommand(app, "emit", "Write the generated code for a model",
                                 "cf-opt emit model.pt --spec 'f32[8],i64[]' --format object -o model.o",
                                 [flags](const std::string& method) { return runEmit(*flags, method); });
  addRequired(command, "model", "MODEL.pt", flags->model, "A TorchScript or .pt2 file, written for one sample");
  addRequired(command, "--spec", "f32[8],i64[]", flags->spec,
              "Each argument's dtype and shape for one sample, or its value if it is a number");
  command->add_option("--in-dims", flags->inDims, "0 for an argument with a part per sample, none for a shared one")
      ->type_name("0,none");
  addChoice(command, "--target", CLI::IsMember({"cpu", "cuda"}), flags->target, "The kind of device");
  command
      ->add_option("--arch", flags->architecture,
                   "The processor, as LLVM names it; by default this machine's, or sm_75")
      ->type_name("NAME");
  addChoice(command, "--format", CLI::IsMember({"graph", "kernel", "llvm", "asm", "ptx", "object", "simulation"}),
            flags->format, "object also writes a C header beside the file");
  command->add_option("--name", flags->name, "The name of the function")->capture_default_str();
  command->add_flag("--backward", flags->backward, "Write the kernel that gives the gradients of the float tensors");
  command->add_flag("--fastmath", flags->fastmath, "Let the kernel fuse and reassociate arithmetic");
  command->add_option("-o,--output", flags->output, "The file to write; standard output by default")->type_name("FILE");
}

}  // namespace cfopt::tool

#include <ATen/Parallel.h>
#include <dlfcn.h>

#include <iostream>

#include "archive/arguments.h"
#include "cfopt/archive.h"
#include "cfopt/error.h"
#include "cfopt/vmap.h"
#include "specialise/signature.h"
#include "support/devices.h"
#include "support/progress.h"
#include "support/tree.h"
#include "tools/cf-opt/command.h"
#include "tools/cf-opt/spec.h"

namespace cfopt::tool {
namespace {

struct RunFlags {
  std::string model, arguments, output, inDims, randomness = "error", device;
  bool fullkernel = false, fastmath = false, explain = false;
};

const std::map<std::string, Randomness> kRandomnessNames = {
    {"error", Randomness::Error}, {"different", Randomness::Different}, {"same", Randomness::Same}};

/// TorchScript pickles a list with a call that torch.load refuses by default.
IValue withTuplesForLists(const IValue& value) {
  if (!value.isList() && !value.isTuple()) return value;
  return c10::ivalue::Tuple::create(c10::fmap(childrenOf(value), withTuplesForLists));
}

/// CUDA registers itself with ATen when its library loads, and this program is not linked to that.
c10::Device openDevice(const std::string& name) {
  const std::string_view number = std::string_view(name).substr(std::min(name.size(), sizeof "cuda:" - 1));
  const bool isNumbered = name.starts_with("cuda:") && number.size() == 1 && std::isdigit(number[0]) != 0;
  if (name != "cpu" && name != "cuda" && !isNumbered) throw Error("--device takes cpu, cuda, or cuda:0 to cuda:9");
  const c10::Device device(name);
  Dl_info library{};
  if (device.is_cuda() && ::dladdr(reinterpret_cast<void*>(&at::get_num_threads), &library) != 0) {
    ::dlopen(std::filesystem::path(library.dli_fname).replace_filename("libtorch_cuda.so").c_str(),
             RTLD_NOW | RTLD_GLOBAL);
  }
  if (device.is_cuda() && !at::hasCUDA()) {
    throw Error("--device cuda needs a GPU and a CUDA build of PyTorch; see docs/cuda.md, or leave --device out");
  }
  return device == at::kCUDA ? currentGpu() : device;
}

ExitCode runBatches(const RunFlags& flags, const std::string& method) {
  VmapOptions options{{.fullkernel = flags.fullkernel, .fastmath = flags.fastmath}};
  if (!method.empty()) options.method = method;
  options.inDims = parseInDims(flags.inDims);
  options.randomness = kRandomnessNames.at(flags.randomness);
  const auto device = flags.device.empty() ? std::nullopt : std::optional(openDevice(flags.device));
  std::optional<ProgressLine> progress(std::in_place);
  reportProgress("running " + flags.model);
  const at::NoGradGuard resultsAreOnlySaved;
  torch::jit::Module module = loadArchive(flags.model).module;
  if (device) module = movedModule(module, *device);
  const Compiled batched = vmap(module, options);

  std::string explanations;
  c10::impl::GenericList results(c10::AnyType::get());
  for (const torch::jit::Stack& given : loadArguments(flags.arguments)) {
    torch::jit::Stack arguments = fitArguments(given, batched.schema());
    arguments.resize(given.size());  // Defaults are shared, and have no entry in --in-dims.
    for (IValue& argument : arguments) argument = device ? movedTo(*device, argument) : argument;
    const IValue result = batched(std::move(arguments));
    results.push_back(device ? movedTo(c10::kCPU, result) : result);
    if (flags.explain) explanations += batched.explain();
  }
  saveValue(withTuplesForLists(results.size() == 1 ? results.get(0) : IValue(results)), flags.output);
  progress.reset();
  std::cout << explanations;
  return kDone;
}

}  // namespace

void addRunCommand(CLI::App& app) {
  auto flags = std::make_shared<RunFlags>();
  CLI::App* command = addCommand(app, "run", "Run a batch on generated code, each sample on its own path",
                                 "cf-opt run model.pt --args batch.pt --in-dims 0,none -o result.pt",
                                 [flags](const std::string& method) { return runBatches(*flags, method); });
  addRequired(command, "model", "MODEL.pt", flags->model, "A TorchScript or .pt2 file, written for one sample");
  addRequired(command, "--args", "ARGS.pt", flags->arguments,
              "torch.save of a tuple of arguments, or of a list of such tuples");
  addRequired(command, "-o,--output", "RESULT.pt", flags->output,
              "The result, or a tuple of them for several tuples, for torch.load");
  command->add_option("--in-dims", flags->inDims, "The batch dimension of each argument, or none; 0 by default")
      ->type_name("0,none");
  command
      ->add_option("--device", flags->device, "Where to move the model and the arguments; results come back to the CPU")
      ->type_name("cuda");
  addChoice(command, "--randomness", CLI::IsMember(kRandomnessNames), flags->randomness, "As for torch.vmap");
  command->add_flag("--fullkernel", flags->fullkernel, "Fail rather than run any part outside generated code");
  command->add_flag("--fastmath", flags->fastmath, "Let kernels fuse and reassociate arithmetic");
  command->add_flag("--explain", flags->explain, "Print what ran where, and why");
}

}  // namespace cfopt::tool

#include <iostream>

#include "archive/arguments.h"
#include "cfopt/archive.h"
#include "cfopt/vmap.h"
#include "runtime/tree.h"
#include "tools/cf-opt/command.h"
#include "tools/cf-opt/spec.h"

namespace cfopt::tool {
namespace {

struct RunFlags {
  std::string model, arguments, output, inDims, randomness = "error";
  bool fullkernel = false, fastmath = false, explain = false;
};

const std::map<std::string, Randomness> kRandomnessNames = {
    {"error", Randomness::Error}, {"different", Randomness::Different}, {"same", Randomness::Same}};

/// TorchScript pickles a list with a call that torch.load refuses by default.
IValue withTuplesForLists(const IValue& value) {
  if (!value.isList() && !value.isTuple()) return value;
  return c10::ivalue::Tuple::create(c10::fmap(childrenOf(value), withTuplesForLists));
}

ExitCode runBatches(const RunFlags& flags, const std::string& method) {
  VmapOptions options{{.fullkernel = flags.fullkernel, .fastmath = flags.fastmath}};
  if (!method.empty()) options.method = method;
  options.inDims = parseInDims(flags.inDims);
  options.randomness = kRandomnessNames.at(flags.randomness);
  const Compiled batched = vmap(loadArchive(flags.model).module, options);

  const at::NoGradGuard resultsAreOnlySaved;
  c10::impl::GenericList results(c10::AnyType::get());
  for (const torch::jit::Stack& given : loadArguments(flags.arguments)) {
    torch::jit::Stack arguments = fitArguments(given, batched.schema());
    arguments.resize(given.size());  // Defaults are shared, and have no entry in --in-dims.
    results.push_back(batched(std::move(arguments)));
    if (flags.explain) std::cout << batched.explain();
  }
  saveValue(withTuplesForLists(results.size() == 1 ? results.get(0) : IValue(results)), flags.output);
  return kDone;
}

}  // namespace

void addRunCommand(CLI::App& app) {
  auto flags = std::make_shared<RunFlags>();
  CLI::App* command = addCommand(app, "run", "Run a batch on generated code, each sample on its own path",
                                 "cf-opt run model.pt --args batch.pt --in-dims 0,none -o result.pt",
                                 [flags](const std::string& method) { return runBatches(*flags, method); });
  command->add_option("model", flags->model, "A TorchScript file, written for one sample")
      ->required()
      ->type_name("MODEL.pt");
  command->add_option("--args", flags->arguments, "torch.save of a tuple of arguments, or of a list of such tuples")
      ->required()
      ->type_name("ARGS.pt");
  command->add_option("-o,--output", flags->output, "The result, or a tuple of them for several tuples, for torch.load")
      ->required()
      ->type_name("RESULT.pt");
  command->add_option("--in-dims", flags->inDims, "The batch dimension of each argument, or none; 0 by default")
      ->type_name("0,none");
  command->add_option("--randomness", flags->randomness, "As for torch.vmap")
      ->check(CLI::IsMember(kRandomnessNames))
      ->capture_default_str();
  command->add_flag("--fullkernel", flags->fullkernel, "Fail rather than run any part outside generated code");
  command->add_flag("--fastmath", flags->fastmath, "Let kernels fuse and reassociate arithmetic");
  command->add_flag("--explain", flags->explain, "Print what ran where, and why");
}

}  // namespace cfopt::tool

#include "verify/verify.h"

#include <iostream>

#include "archive/arguments.h"
#include "archive/methods.h"
#include "cfopt/archive.h"
#include "support/progress.h"
#include "tools/cf-opt/command.h"
#include "verify/coverage.h"

namespace cfopt::tool {
namespace {

struct VerifyFlags {
  std::string first, second, arguments;
  Tolerance tolerance;
  bool allBranches = false;
};

void printUnreached(const std::vector<Unreached>& blocks, bool all) {
  size_t hidden = 0;
  for (const Unreached& block : blocks) {
    if (all || block.followsData) {
      std::cout << block.location.str() << ": not reached: " << block.what << '\n';
    } else {
      ++hidden;
    }
  }
  if (hidden == blocks.size()) std::cout << "The arguments reached every branch that depends on data or state.\n";
  if (hidden > 0)
    std::cout << "Paths not reached that depend on shapes or settings: " << hidden << " (--all-branches lists them).\n";
}

ExitCode runVerify(const VerifyFlags& flags, const std::string& method) {
  std::optional<ProgressLine> progress(std::in_place);
  reportProgress("loading the models");
  const Archive first = loadArchive(flags.first);
  const Archive second = loadArchive(flags.second);
  std::vector<torch::jit::Stack> calls = loadArguments(flags.arguments);
  for (torch::jit::Stack& call : calls) {
    call = fitArguments(std::move(call), findMethod(first.module, method).function().getSchema());
    fitArguments(call, findMethod(second.module, method).function().getSchema());
  }
  reportProgress("running the models");
  const Verdict verdict = verify(first.module, second.module, method, calls, flags.tolerance);
  const auto unreached = verdict.difference ? std::vector<Unreached>() : findUnreached(first.module, method, calls);
  progress.reset();

  if (verdict.difference) {
    std::cout << "The models differ on " << *verdict.difference << ".\n";
    return kFound;
  }
  std::cout << "The models agree. Calls: " << calls.size() << "; with gradients compared: " << verdict.differentiated
            << "; raising the same error: " << verdict.raised << ".\n";
  if (verdict.raised == calls.size()) {
    std::cout << "Every call raised, so no result was compared; check the arguments: " << verdict.lastError << '\n';
  }
  printUnreached(unreached, flags.allBranches);
  return kDone;
}

}  // namespace

void addVerifyCommand(CLI::App& app) {
  auto flags = std::make_shared<VerifyFlags>();
  CLI::App* command = addCommand(app, "verify", "Compare two models: results, writes, errors and gradients",
                                 "cf-opt verify model.pt batched.pt --args args.pt",
                                 [flags](const std::string& method) { return runVerify(*flags, method); });
  addRequired(command, "first", "A.pt", flags->first, "The model that defines the answer");
  addRequired(command, "second", "B.pt", flags->second, "The model to check");
  addRequired(command, "--args", "ARGS.pt", flags->arguments,
              "torch.save of a tuple of arguments, or of a list of such tuples");
  command->add_option("--rtol", flags->tolerance.relative, "Relative tolerance for floats")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command->add_option("--atol", flags->tolerance.absolute, "Absolute tolerance for floats")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  command->add_flag("--all-branches", flags->allBranches, "Also list unreached branches on shapes and settings");
}

}  // namespace cfopt::tool

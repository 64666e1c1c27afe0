#include "cfopt/lower.h"

#include <iostream>

#include "archive/arguments.h"
#include "cfopt/archive.h"
#include "support/progress.h"
#include "tools/cf-opt/command.h"
#include "tools/cf-opt/spec.h"

namespace cfopt::tool {
namespace {

struct LowerFlags {
  std::string input, output, target = "vmap", strategy = "auto", arguments;
  std::optional<std::string> spec;
  std::vector<std::string> passes;
  bool strict = false, printAfterAll = false, timePasses = false;
};

const std::map<std::string, Target> kTargetNames = {{"vmap", Target::Vmap}, {"trace", Target::Trace}};
const std::map<std::string, Strategy> kStrategyNames = {
    {"auto", Strategy::Auto}, {"select", Strategy::Select}, {"functional", Strategy::Functional}};

ExitCode runLower(const LowerFlags& flags, const std::string& method) {
  LowerOptions options{.target = kTargetNames.at(flags.target), .strategy = kStrategyNames.at(flags.strategy)};
  if (!method.empty()) options.method = method;
  if (!flags.passes.empty()) options.passes = flags.passes;
  if (!flags.arguments.empty()) options.arguments = loadArguments(flags.arguments).front();
  if (flags.spec) options.arguments = parseSpec(*flags.spec);
  if (flags.printAfterAll) options.printAfterAll = &std::cerr;
  if (flags.timePasses) options.timePasses = &std::cerr;

  std::vector<Remark> remarks;
  {
    const ProgressLine progress;
    reportProgress("loading " + flags.input);
    Archive archive = loadArchive(flags.input);
    remarks = lowerInPlace(archive.module, options);
    reportProgress("saving " + flags.output);
    if (!flags.strict || remarks.empty()) saveArchive(archive, flags.output);
  }
  for (const Remark& remark : remarks) {
    std::cerr << remark.location.str() << (flags.strict ? ": error" : ": warning") << ": not lowered: " << remark.reason
              << '\n';
    const std::string& text = remark.location.text;
    if (!text.empty()) std::cerr << "    " << text.substr(std::min(text.find_first_not_of(" \t"), text.size())) << '\n';
    std::cerr << "  help: " << remark.remedy << '\n';
  }
  const bool isWritten = !flags.strict || remarks.empty();
  if (isWritten && flags.output.ends_with(".pt2"))
    std::cerr << "cf-opt: warning: " << flags.output << " is a TorchScript file; `cf-opt export` writes .pt2 files\n";
  if (isWritten) return kDone;
  std::cerr << "cf-opt: " << flags.output << " was not written, because of --strict\n";
  return kFound;
}

}  // namespace

void addLowerCommand(CLI::App& app) {
  auto flags = std::make_shared<LowerFlags>();
  CLI::App* command = addCommand(app, "lower", "Rewrite data-dependent control flow, for vmap or for a tracer",
                                 "cf-opt lower model.pt -o batched.pt --strict",
                                 [flags](const std::string& method) { return runLower(*flags, method); });
  addRequired(command, "model", "MODEL.pt", flags->input, "A TorchScript or .pt2 file");
  addRequired(command, "-o,--output", "OUT.pt", flags->output, "The file to write");
  addChoice(command, "--for", CLI::IsMember(kTargetNames), flags->target,
            "vmap writes stock operators only; trace may use cf:: operators");
  addChoice(command, "--strategy", CLI::IsMember(kStrategyNames), flags->strategy, "How --for trace lowers a branch");
  auto* arguments =
      command
          ->add_option("--args", flags->arguments, "Lower for the dtypes and shapes of these arguments, of one sample")
          ->type_name("ARGS.pt");
  command->add_option("--spec", flags->spec, "The same, as text")->type_name("f32[8],i64[]")->excludes(arguments);
  command->add_flag("--strict", flags->strict, "Exit 1 and write nothing if anything cannot be lowered");
  command->add_option("--passes", flags->passes, "Run these passes rather than the pipeline; --time-passes lists them")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("A,B");
  command->add_flag("--print-after-all", flags->printAfterAll, "Print each graph after each pass, to standard error");
  command->add_flag("--time-passes", flags->timePasses, "Print the time in each pass, to standard error");
}

}  // namespace cfopt::tool
